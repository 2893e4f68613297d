"""A regular package, so that no installed distribution with a top-level `tests` can shadow it."""
