"""Data in files: external memory, saved matrices, LIBSVM and CSV."""
