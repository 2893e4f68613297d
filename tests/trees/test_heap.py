import numpy as np

from lumenboost._trees import heap as heaps
from lumenboost._trees.heap import ITEM_MASK
from tests.support.kernels import undeclared

keep_smallest, ranked, sort_heap = map(
    undeclared, (heaps.keep_smallest, heaps.ranked, heaps.sort_heap)
)


def test_the_heap_keeps_the_smallest_in_order_with_ties_by_item():
    rng = np.random.default_rng(0)
    priorities, heap, size = np.round(rng.normal(size=300), 1), np.empty(200, np.int64), 0
    for item, priority in enumerate(priorities):
        size = keep_smallest(heap, size, ranked(priority, item))
    sort_heap(heap)
    assert (heap & ITEM_MASK).tolist() == np.argsort(priorities, kind="stable")[:200].tolist()
