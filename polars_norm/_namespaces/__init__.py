"""The public signatures and their documentation. Nothing is computed here."""
