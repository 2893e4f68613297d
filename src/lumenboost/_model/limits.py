"""What a model file may hold. Each limit keeps a small file from claiming much memory or stack."""

MAX_NESTING = 32  # XGBoost's own layouts go 9 deep
MAX_FEATURES = 2**26  # a schema takes 8 bytes for each, named or not
MAX_OUTPUTS = 2**20
CATEGORY_CODE_LIMIT = 2**24  # float32 holds every integer below this
