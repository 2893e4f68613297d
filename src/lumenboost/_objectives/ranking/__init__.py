"""LambdaMART: `losses` prepares the data, `loop` walks the groups, `pairs` has the formula."""
