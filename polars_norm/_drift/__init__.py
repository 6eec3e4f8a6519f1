"""Comparing new data with a fit, which is all that is left of the training data."""
