"""What a user passed, as `Features`, a `Schema` and `Targets`."""
