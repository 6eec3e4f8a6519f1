"""Fits: taking them, storing them, applying them and combining them."""
