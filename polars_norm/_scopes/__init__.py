"""Where a method's statistics come from: an expression, a plan, a block or a window."""
