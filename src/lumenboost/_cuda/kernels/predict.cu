// Walking the trees of `packing.py`. A thread adds one row's leaves to one output, in tree order.

struct Tree {
  int root, stop;
  i64 value_start;
  int output, leaf_size, depth;
  float weight;
};

struct Node {
  u32 feature;
  float threshold;
  int left, flags;
};

// A code is in a set if an odd number of the ends of runs come up to it.
__device__ inline bool is_member(const i64* run_ends, i64 n_ends, i64 set, float value) {
  if (!(value >= 0.0f && value < float(1 << CODE_BITS))) return false;
  return count_up_to(run_ends, n_ends, set << SET_SHIFT | i64(value)) % 2;
}

// blockIdx.y is the output, and `margins` is [n_outputs, stride].
KERNEL add_trees(i64 n_rows, i64 n_features, const float* table, i64 n_trees, const void* trees,
                 const void* nodes, const float* values, i64 n_ends, const i64* run_ends,
                 i64 first_row, i64 stride, float* margins) {
  FOR_EACH(row, n_rows) {
    float* out = margins + blockIdx.y * stride + first_row + row;
    float margin = *out;
    for (const Tree* tree = (const Tree*)trees; tree < (const Tree*)trees + n_trees; ++tree) {
      const int place = int(blockIdx.y) - tree->output;
      if (place < 0 || place >= tree->leaf_size) continue;
      int position = tree->root;
      for (Node node = ((const Node*)nodes)[position]; node.left > position;) {
        const float value = table[row * n_features + node.feature];
        bool goes_right = value != value ? node.flags & 1 : value >= node.threshold;
        if (node.flags >> 1) goes_right |= is_member(run_ends, n_ends, node.flags >> 1, value);
        position = node.left + goes_right;
        node = ((const Node*)nodes)[position];
      }
      margin += values[tree->value_start + i64(position - tree->root) * tree->leaf_size + place];
    }
    *out = margin;
  }
}
