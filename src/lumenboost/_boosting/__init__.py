"""The one boosting loop, with the margins it keeps between rounds.

One rule keeps those margins from going stale: a model's `booster` object only ever gains rounds.
Any other change (reweighting by DART, a linear step, revising trees, undoing a broken round)
puts a new object in its place, which every cache notices by identity.
"""
