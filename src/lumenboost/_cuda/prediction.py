"""Adding trees to margins on the device. The bits are the CPU's: float32 sums, in tree order."""

import cupy
import numpy as np

from lumenboost._cuda.programs import THREADS, DeviceArray, Program, grid_for, upload
from lumenboost._data.tables.features import DenseFeatures
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._inference import packing
from lumenboost._inference.rows import check_shapes

KERNELS = Program("predict.cu", CODE_BITS=packing.CODE_BITS, SET_SHIFT=packing.SET_SHIFT)


def add_trees(packed: packing.PackedTrees, features: DenseFeatures, margins: DeviceArray) -> None:
    """`margins` is [n_outputs, n_rows]. A table on the host passes through a run at a time."""
    check_shapes(features, packed.n_features, margins.T, packed.n_outputs)
    records = (upload(own.view(np.uint8)) for own in (packed.trees, packed.nodes))
    trees = len(packed.trees), *records, upload(packed.values)
    categories = len(packed.run_ends), upload(packed.run_ends)
    for rows in DeviceFeatures.runs_of(features):
        if isinstance(features, DeviceFeatures):
            table = features.block(rows)
        else:
            table = cupy.asarray(features.rows(rows.start, rows.stop))
        grid = *grid_for(len(table), THREADS), packed.n_outputs
        place = rows.start, features.n_rows, margins
        KERNELS.add_trees(grid, *table.shape, table, *trees, *categories, *place)


def resident(features: DenseFeatures) -> DeviceFeatures:
    """Return a table that is on the device, for rows that are scored after every round."""
    if isinstance(features, DeviceFeatures):
        return features
    table = cupy.empty((features.n_rows, features.n_columns), np.float32)
    for rows in DeviceFeatures.runs_of(features):
        table[rows] = cupy.asarray(features.rows(rows.start, rows.stop))
    return DeviceFeatures(table)
