// The steps of growing a tree that touch rows: apply and accumulate. The host decides in between.
//
// A node's rows lie in one of two arrays, by the parity of its depth, within its parent's range.
// A left child fills that range from its start, and a right child from its end. So neither needs
// to know the other's size, and the host needs to know none.
//
//     parent     | 2  3  5  7  8  9 |
//     children   | 2  5  7  9 → ← 3  8 |     each has an anchor, at its end, and a count

constexpr int CHUNK = 2048;  // rows that a block deals out at a time

struct Span {
  int anchor, count;
};

// Spans come in pairs, left then right. The root's fellow is the rows that sampling leaves out.
__device__ inline int place_of(int node) { return node ? node + 1 : 0; }

struct Range {
  i64 start, stop;
};

__device__ inline Range range_of(const Span* spans, int node) {
  const int place = place_of(node);
  const i64 anchor = spans[place].anchor, count = spans[place].count;
  return place % 2 ? Range{anchor - count, anchor} : Range{anchor, anchor + count};
}

// The table is stored row by row, in codes of 1, 2 or 4 bytes.
struct Codes {
  const void* data;
  i64 width, n_features;

  __device__ u32 at(u32 row, int feature) const {
    const i64 index = row * n_features + feature;
    if (width == 1) return ((const u8*)data)[index];
    return width == 2 ? ((const unsigned short*)data)[index] : ((const u32*)data)[index];
  }
};

// ---- Apply --------------------------------------------------------------------------------------

// A node's split. `directions` holds, from `table` on, a 1 for each code that goes right.
struct Route {
  int node, depth, left, feature, table;
};

// Deal a range of `source` (or those rows themselves) to the two ends of that range in `target`.
template <class GoesRight>
__device__ void deal(const u32* source, Range range, GoesRight goes_right, u32* target, Span* pair) {
  __shared__ u32 dealt[CHUNK];
  __shared__ int counts[2], before[2];
  const int side = threadIdx.x;
  if (side < 2 && blockIdx.x == 0) pair[side].anchor = int(side ? range.stop : range.start);
  for (i64 at = range.start + i64(blockIdx.x) * CHUNK; at < range.stop; at += i64(gridDim.x) * CHUNK) {
    if (side < 2) counts[side] = 0;
    __syncthreads();
    FOR_EACH_IN_BLOCK(i, smaller(i64(CHUNK), range.stop - at)) {
      const u32 row = source ? source[at + i] : u32(at + i);
      if (goes_right(row)) dealt[CHUNK - 1 - atomicAdd(counts + 1, 1)] = row;
      else dealt[atomicAdd(counts, 1)] = row;
    }
    __syncthreads();
    if (side < 2) before[side] = atomicAdd(&pair[side].count, counts[side]);
    __syncthreads();
    FOR_EACH_IN_BLOCK(i, counts[0]) target[range.start + before[0] + i] = dealt[i];
    FOR_EACH_IN_BLOCK(i, counts[1]) target[range.stop - before[1] - 1 - i] = dealt[CHUNK - 1 - i];
    __syncthreads();
  }
}

// `rows` is [2, n_rows], and `spans` must be zero.
KERNEL start_partition(i64 n_rows, const bool* kept, u32* rows, int* spans) {
  deal(nullptr, Range{0, n_rows}, [=](u32 row) { return kept && !kept[row]; }, rows, (Span*)spans);
}

// blockIdx.y is a node of the batch.
KERNEL apply_splits(i64 n_rows, const void* data, i64 width, i64 n_features, const int* routes,
                    const u8* directions, u32* rows, int* spans) {
  const Codes codes{data, width, n_features};
  const Route route = ((const Route*)routes)[blockIdx.y];
  const auto goes_right = [=](u32 row) { return directions[route.table + codes.at(row, route.feature)]; };
  deal(rows + route.depth % 2 * n_rows, range_of((Span*)spans, route.node), goes_right,
       rows + (route.depth + 1) % 2 * n_rows, (Span*)spans + place_of(route.left));
}

// Every row takes its leaf's value, whether it was sampled or not. There is a route for each node.
KERNEL add_leaves(i64 n_rows, const void* data, i64 width, i64 n_features, const int* routes,
                  const u8* directions, const float* values, float* margins) {
  const Codes codes{data, width, n_features};
  FOR_EACH(row, n_rows) {
    const Route* route = (const Route*)routes;
    while (route->left >= 0) {
      const int goes_right = directions[route->table + codes.at(u32(row), route->feature)];
      route = (const Route*)routes + route->left + goes_right;
    }
    margins[row] += values[route->node];
  }
}

// ---- Accumulate ---------------------------------------------------------------------------------
//
// A block adds RUN rows to one tile of features in shared memory, and then that to the histogram.
// So few narrow cells fit 32 bits, whose atomic additions are far quicker than those of 64.

struct Job {
  int node, depth;
};

// A feature of a tile. One with more than TILE_CELLS codes is a tile by itself.
struct Member {
  int feature, first_cell, n_codes, offset;
};

__device__ inline void read_cell(const i64* cells, u32 row, int& gradient, int& hessian) {
  hessian = int(cells[row]);
  gradient = int((cells[row] - hessian) >> 32);
}

__device__ inline void read_cell(const i64* cells, u32 row, u64& gradient, u64& hessian) {
  gradient = u64(cells[2 * i64(row)]);
  hessian = u64(cells[2 * i64(row) + 1]);
}

template <class Sum>
__device__ void accumulate(const u32* rows, Range range, Codes codes, const i64* cells,
                           const Member* tile, int n_members, i64* histogram) {
  __shared__ Sum sums[2][TILE_CELLS];
  // Neighbouring threads take the same row, so they read one line and add to different cells.
  const Member own = tile[threadIdx.x % n_members], last = tile[n_members - 1];
  const int n_lanes = THREADS / n_members, lane = threadIdx.x / n_members;
  const bool fits = last.n_codes <= TILE_CELLS;
  for (i64 at = range.start + i64(blockIdx.x) * RUN; at < range.stop; at += i64(gridDim.x) * RUN) {
    FOR_EACH_IN_BLOCK(i, fits ? last.offset + last.n_codes : 0) sums[0][i] = sums[1][i] = 0;
    __syncthreads();
    for (i64 i = at + lane; lane < n_lanes && i < smaller(at + RUN, range.stop); i += n_lanes) {
      const u32 row = rows[i], code = codes.at(row, own.feature);
      Sum pair[2];
      read_cell(cells, row, pair[0], pair[1]);
      for (int part = 0; part < 2; ++part) {
        if (fits) atomicAdd(&sums[part][own.offset + code], pair[part]);
        else add_to(histogram + 2 * (i64(own.first_cell) + code) + part, i64(pair[part]));
      }
    }
    __syncthreads();
    for (int member = 0; fits && member < n_members; ++member) {
      FOR_EACH_IN_BLOCK(word, 2 * tile[member].n_codes) {
        const Sum sum = sums[word % 2][tile[member].offset + word / 2];
        if (sum) add_to(histogram + 2 * i64(tile[member].first_cell) + word, i64(sum));
      }
    }
    __syncthreads();
  }
}

// blockIdx.y is a job, and blockIdx.z a tile. `histograms` is [n_jobs, n_cells, 2], and zero.
#define ACCUMULATING(name, Sum)                                                                   \
  KERNEL name(i64 n_rows, const void* data, i64 width, i64 n_features, const u32* rows,           \
              const int* spans, const i64* cells, const int* jobs, const int* members,            \
              const int* tile_starts, i64 n_cells, i64* histograms) {                             \
    const Job job = ((const Job*)jobs)[blockIdx.y];                                               \
    const int first = tile_starts[blockIdx.z], stop = tile_starts[blockIdx.z + 1];                \
    accumulate<Sum>(rows + job.depth % 2 * n_rows, range_of((const Span*)spans, job.node),        \
                    Codes{data, width, n_features}, cells, (const Member*)members + first,        \
                    stop - first, histograms + 2 * n_cells * blockIdx.y);                         \
  }

ACCUMULATING(accumulate_narrow, int)
ACCUMULATING(accumulate_wide, u64)
