"""Fits: making, merging, storing and applying them."""
