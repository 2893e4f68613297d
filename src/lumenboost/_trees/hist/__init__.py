"""Growing a tree from histograms of binned features: tree_method `hist` and `approx`.

Steps, repeated until no leaf is left to expand (`grower.py`)

    accumulate   add a page's rows to the jobs' histograms       histogram.py, tiles.py
    decide       find the best splits, and expand a batch        splitting.py, categories.py,
                                                                 candidates.py, nodes.py, shares.py
    apply        partition a page's rows among the children      partition.py

Glossary

    code, cell   a binned value, and its sums (G, H) in a histogram
    lane         a byte or word of a row, which holds the codes of one or more features
    tile         lanes whose histograms are built together, in the first-level cache
    slot         room for one node's histogram, in a pool
    frontier     the leaves that have a worthwhile split and wait to be expanded
    batch        the frontier nodes that are expanded together
    job          a node whose histogram is built from its rows; its sibling's comes by subtraction
    task         some tiles of a job, over a stretch of its rows
    flush        to move the sums in a thread's scratch into a job's histogram
    screen       an upper bound on the gain, which rules out most split candidates cheaply
    share        the features whose histograms one worker of several adds up and searches
    shard        a run of a page's rows, which one thread partitions on its own

Sums are integers, so batches, shards, tiles and threads decide the speed and never the tree.
"""

from lumenboost._trees.hist.grower import HistGrower

__all__ = ["HistGrower"]
