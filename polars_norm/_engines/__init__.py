"""Where statistics come from, and how formulas meet data."""
