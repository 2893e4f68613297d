"""docs/derivation.md as brute force: every split is scored by summing its rows afresh.

A tree is a leaf's value, or (feature, threshold, missing goes left, left tree, right tree).
"""

import numpy as np


def weight(g, h, params):
    shrunk = np.sign(g.sum()) * max(abs(g.sum()) - params["alpha"], 0)
    step = params["max_delta_step"] or np.inf
    return np.clip(-shrunk / (h.sum() + params["lambda"]), -step, step)


def score(g, h, params):
    w = weight(g, h, params)
    return -2 * (g.sum() * w + (h.sum() + params["lambda"]) * w**2 / 2 + params["alpha"] * abs(w))


def candidates(X, rows):
    """Yield (feature, threshold, missing goes left), in the order that settles ties."""
    for feature, column in enumerate(X.T):
        values = np.unique(column[rows & ~np.isnan(column)])
        thresholds = ((values[:-1] + values[1:]) / 2).tolist()
        if np.isnan(column).any():
            yield from ((feature, threshold, False) for threshold in thresholds)
        yield from ((feature, threshold, True) for threshold in [*thresholds[::-1], -np.inf])


def grow(X, g, h, params, rows=None, depth=0):
    rows = np.ones(len(X), bool) if rows is None else rows
    leaf = params["eta"] * weight(g[rows], h[rows], params)
    best_gain, best, best_sides = 1e-6, None, None
    for feature, threshold, missing_left in (
        candidates(X, rows) if depth < params["max_depth"] else ()
    ):
        goes_left = np.where(np.isnan(X[:, feature]), missing_left, X[:, feature] < threshold)
        sides = rows & goes_left, rows & ~goes_left
        fewest, lightest = params.get("min_child_samples", 1), params["min_child_weight"]
        if all(side.sum() >= fewest and h[side].sum() >= lightest for side in sides):
            gain = sum(score(g[side], h[side], params) for side in sides)
            gain -= score(g[rows], h[rows], params)
            if gain > best_gain:
                best_gain, best, best_sides = gain, (feature, threshold, missing_left), sides
    if best is None:
        return leaf
    children = [grow(X, g, h, params, side, depth + 1) for side in best_sides]
    leads_nowhere = not any(isinstance(child, tuple) for child in children)
    return leaf if leads_nowhere and best_gain < params["gamma"] else (*best, *children)
