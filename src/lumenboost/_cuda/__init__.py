"""Training and prediction on an NVIDIA GPU, through CuPy. It is imported only when asked for.

The device does all that takes time for each row. The host keeps all that decides: it chooses cuts
from counts and splits from histograms, with the CPU's own code. Sums are integers, and formulas are
translated from the CPU's, so the model is the CPU's to the last bit.

    Python            kernels/      on the device
    binning.py        binning.cu    sorting, counting values in ranges, and coding them
    grower.py         rows.cu       sampling rows, and their derivatives in fixed point
                      trees.cu      partitions, histograms, and adding leaves to margins
    losses.py         losses.cu     gradients, links and metrics
    prediction.py     predict.cu    walking trees, for evaluation sets and batches

`programs.py` compiles and launches the kernels, and `formulas.py` translates. The kernels keep to a
plain subset of CUDA C++, which the tests also build for the host.
"""
