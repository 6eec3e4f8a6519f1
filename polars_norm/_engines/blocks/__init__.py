"""The engine for values that are here: NumPy on blocks, which have a row for each column."""
