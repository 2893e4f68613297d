"""A fitted model in other forms: dumps, importances, and programs in other languages."""
