"""Features as trees are grown from them: sorted columns, cuts, and pages of codes."""
