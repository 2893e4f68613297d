"""Gradient-boosted trees with the interface of XGBoost."""
