"""Everything that the steps read and write while a tree grows, a level at a time.

    slot   a node's index within the level being searched
    seat   for a row, its node's slot + 1; or IDLE if no node of the level learns from it
    place  a row's number once the rows are grouped by seat; see `partition`
    run    the entries of one column that belong to one seat, ascending, with places for rows

All integer sums of g and h are fixed point.
"""

import numpy as np

from lumenboost._data.bins.sorted_columns import SortedColumns
from lumenboost._runtime import Struct, inline_kernel
from lumenboost._runtime.arrays import per_thread
from lumenboost._trees.rules import Rules
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs, Records

IDLE = 0
NO_FEATURE = -1
SHORTEST_STRETCH = 16
ROWS_PER_SPARE_PLACE = 16
ALL_OPEN = np.empty((0, 0), np.bool_)

_FIRST_ROOM = 512  # nodes

SPLIT = np.dtype(
    [
        ("gain", np.float64),
        ("left_g", np.int64),
        ("left_h", np.int64),
        ("turn", np.int64),  # of two equal gains on one feature, the earlier turn wins
        ("feature", np.int32),
        ("threshold", np.float32),
        ("default_left", np.bool_),
    ],
    align=True,
)

GROWING = np.dtype(
    [
        ("g", np.int64),
        ("h", np.int64),
        ("weight", np.float64),
        ("score", np.float64),
        ("lower", np.float64),  # the monotone bounds on the weights below this node
        ("upper", np.float64),
        ("random_key", np.int64),
        ("n_rows", np.int64),  # known once its level's rows are placed
        ("parent", np.int32),
        ("left", np.int32),  # the right child is the next node
        ("split", SPLIT),
    ],
    align=True,
)

# See `splitting`. The sums are over a run's entries, without the node's missing rows.
BOX = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "g", "h", "least_g", "most_g", "most_h")]
    + [("ceiling", np.float64)],
    align=True,
)

# Where a node sends its rows. A leaf has NO_FEATURE, and sends them left, to itself.
ROUTE = np.dtype(
    [(name, np.int32) for name in ("feature", "threshold_key", "default_left", "left")], align=True
)

# Part of a column, as indices of entries.
SPAN = np.dtype([(name, np.int64) for name in ("feature", "start", "stop")], align=True)


class Growth(Struct):
    columns: SortedColumns
    cells: Longs  # g and h of row i are at 2i and 2i + 1
    units: tuple[float, float]
    rules: Rules
    directions: Ints  # of monotone constraints
    scans: Bytes  # by feature: which ways its missing values are tried
    extra_trees: bool
    stream: int  # of the tree's random draws

    # The level is nodes[first:stop], and its children will follow it.
    first: int
    stop: int
    features: Longs  # those open to some node of the level
    is_open: Flags  # by slot and feature, or ALL_OPEN

    # By row:
    node_of_row: Ints  # whether the tree learns from the row or not
    seats: Ints
    places: Ints

    # By place:
    placed_cells: Floats  # as `cells`, in half the bytes: each has the 24 bits of a float32
    grain_bits: int  # a seat's places begin at a multiple of 2 ** grain_bits
    seat_of_grain: Ints

    # With room for as many items as nodes:
    nodes: Records  # GROWING
    routes: Records  # ROUTE
    spans: Records  # SPAN
    run_starts: Longs  # by seat: its first place
    run_ends: Longs  # by thread and seat; between columns, equal to the starts
    best: Records  # SPLIT, by thread and slot: the best that the thread has found

    # Scratch:
    span_of_feature: Ints
    runs: Longs  # by thread
    boxes: Records  # BOX, by thread
    diverted: Longs  # by thread, a bit for each row; zero between levels


@inline_kernel
def real_sums(growth: Growth, g: int, h: int) -> tuple[float, float]:
    return g * growth.units[0], h * growth.units[1]


def new_growth(columns: SortedColumns, cells: Longs, rules: Rules, n_threads: int) -> Growth:
    n_rows, n_features = len(cells) // 2, len(columns.starts) - 1
    n_places = n_rows + n_rows // ROWS_PER_SPARE_PLACE
    return Growth(
        columns=columns,
        cells=cells,
        units=(1.0, 1.0),
        rules=rules,
        directions=np.zeros(n_features, np.int32),
        scans=np.zeros(n_features, np.uint8),
        extra_trees=False,
        stream=0,
        first=0,
        stop=0,
        features=np.arange(n_features, dtype=np.int64),
        is_open=ALL_OPEN,
        node_of_row=np.empty(n_rows, np.int32),
        seats=np.empty(n_rows, np.int32),
        places=np.empty(n_rows, np.int32),
        placed_cells=np.empty(2 * n_places, np.float32),
        grain_bits=0,
        seat_of_grain=np.empty(n_places, np.int32),
        span_of_feature=np.zeros(n_features, np.int32),
        runs=np.empty((n_threads, n_places), np.int64),
        boxes=np.empty((n_threads, n_rows // SHORTEST_STRETCH + 2), BOX),
        diverted=per_thread(n_threads, -(-n_rows // 64), np.int64),
        **_node_tables(_FIRST_ROOM, n_threads),
    )


def make_room(growth: Growth) -> None:
    """Make sure that every node of the level can have children."""
    nodes, needed = growth.nodes, 3 * growth.stop - 2 * growth.first
    if needed > len(nodes):
        for name, table in _node_tables(2 * needed, len(growth.best)).items():
            setattr(growth, name, table)
        growth.nodes[: len(nodes)] = nodes


def _node_tables(room: int, n_threads: int) -> dict[str, Records]:
    return {
        "routes": np.empty(room, ROUTE),
        "spans": np.empty(room, SPAN),
        "run_starts": np.empty(room, np.int64),
        "run_ends": np.empty((n_threads, room), np.int64),
        "best": np.empty((n_threads, room), SPLIT),
        "nodes": np.zeros(room, GROWING),  # last: if interrupted, no other table is the shorter
    }
