"""A fitted model in forms for people to read: dumps, tables and importances."""
