"""Growing a tree from histograms of binned features: tree_method `hist` and `approx`.

Glossary

    code, cell   a binned value, and its sums (G, H) in a histogram; see `_data.pages`
    lane         a byte or word of a row, which holds the codes of one or more features
    slot         room for one node's histogram, in a pool
    frontier     the leaves that have a worthwhile split and wait to be expanded
    batch        the frontier nodes that are expanded together
    job          a node whose histogram is built from its rows; its sibling's comes by subtraction
    task         some tiles of a job, over a stretch of its rows; see `tasks.py`
    shard        a run of a page's rows, which one thread partitions on its own
    tile         lanes whose histograms are built together, in the first-level cache
    quartet      four outputs whose root histograms are built in one pass

Steps, repeated until no leaf is left to expand (`steps.py`)

    accumulate   add a page's rows to the jobs' histograms       histograms.py, dense.py, sparse.py
    decide       find the best splits, and expand a batch        search.py, frontier.py
    apply        send a page's rows to the new children          partition.py

Sums are integers, so batches, shards, tiles and threads decide the speed and never the tree.
"""

from lumenboost._trees.hist.grower import HistGrower

__all__ = ["HistGrower"]
