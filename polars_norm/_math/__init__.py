"""Arithmetic that knows nothing of methods or frames."""
