"""Growing one tree. `exact` and `hist` are the two growers, and the rest is what they share."""
