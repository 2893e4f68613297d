"""Predictions and explanations from a finished model. Front ends ask `predictor`."""
