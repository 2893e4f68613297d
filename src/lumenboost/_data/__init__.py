"""From what a user passed to what the engine reads. Each part imports only those before it.

tables   containers of any kind, as features, a schema and targets
bins     cuts, and pages of codes
dataset  all that stands behind one matrix
batches  a dataset from batches, or from several workers
disk     external memory, saved matrices and text files
"""
