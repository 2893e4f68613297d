"""What a model file may hold. Each limit keeps a small file from claiming much memory or stack."""

MAX_NESTING = 32  # XGBoost's own layouts go 9 deep
MAX_OUTPUTS = 2**20
