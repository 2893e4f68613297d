"""Predictions and explanations from a finished model. `predict` and `shap` are the ways in."""
