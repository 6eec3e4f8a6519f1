"""Windows: each row is scaled by statistics of its own past, in the NumPy engine."""
