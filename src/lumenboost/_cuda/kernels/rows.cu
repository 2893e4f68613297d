// Which rows a tree learns from, and their derivatives in fixed point: the loops of `sampling.py`
// and `fixed_point.py`. A null `kept` keeps every row.

__device__ inline double draw(i64 key, const i64* row_numbers, i64 row) {
  return UNIFORM(key, row_numbers ? row_numbers[row] : row, 0);
}

KERNEL keep_uniformly(i64 n_rows, i64 key, const i64* row_numbers, double rate, bool* kept_out) {
  FOR_EACH(row, n_rows) kept_out[row] = draw(key, row_numbers, row) < rate;
}

__device__ inline double size_of(float gradient, float hessian) {
  return square_root(SQUARED_SIZE(gradient, hessian, 0));
}

KERNEL count_sizes(i64 n_rows, const float* gradients, const float* hessians, i64* counts) {
  __shared__ int own[CLASSES];
  FOR_EACH_IN_BLOCK(i, CLASSES) own[i] = 0;
  __syncthreads();
  FOR_EACH(row, n_rows) {
    const int bits = float_bits(float(size_of(gradients[row], hessians[row])));
    atomicAdd(own + ((bits & 0x7FFFFFFF) >> DROPPED_BITS), 1);
  }
  __syncthreads();
  FOR_EACH_IN_BLOCK(i, CLASSES) if (own[i]) add_to(counts + i, own[i]);
}

KERNEL keep_by_size(i64 n_rows, i64 key, const i64* row_numbers, double threshold, float* gradients,
                    float* hessians, bool* kept_out) {
  FOR_EACH(row, n_rows) {
    const double chance = smaller(1.0, size_of(gradients[row], hessians[row]) / threshold);
    kept_out[row] = draw(key, row_numbers, row) < chance;
    if (kept_out[row]) {
      gradients[row] = float(gradients[row] / chance);
      hessians[row] = float(hessians[row] / chance);
    }
  }
}

// The four kernels below take the same arguments, so that one caller serves them all.
#define QUANTIZING(name)                                                                   \
  KERNEL name(i64 n_rows, const float* gradients, const float* hessians, const bool* kept, \
              double gradient_scale, double hessian_scale, i64* cells_out, i64* tally)

QUANTIZING(find_largest) {
  Tally found;
  FOR_EACH(row, n_rows) {  // as integers, which rank NaN highest
    found.own[0] = larger(found.own[0], i64(float_bits(gradients[row]) & 0x7FFFFFFF));
    found.own[1] = larger(found.own[1], i64(float_bits(hessians[row]) & 0x7FFFFFFF));
  }
  found.merge_into(tally, 0);
}

QUANTIZING(sum_magnitudes) {
  Tally found;
  FOR_EACH(row, n_rows) {
    found.own[0] += i64(ceil(magnitude(gradients[row]) * gradient_scale));
    found.own[1] += i64(ceil(magnitude(hessians[row]) * hessian_scale));
  }
  found.merge_into(tally, 4);
}

QUANTIZING(encode_wide) {
  Tally found;
  FOR_EACH(row, n_rows) {
    const bool is_kept = !kept || kept[row];
    const float gradient = is_kept ? gradients[row] : 0.0f, hessian = is_kept ? hessians[row] : 0.0f;
    const i64 h = i64(rint(hessian * hessian_scale));
    found.own[0] += cells_out[2 * row] = i64(rint(gradient * gradient_scale));
    found.own[1] += cells_out[2 * row + 1] = h == 0 && hessian > 0.0f ? 1 : h;
  }
  found.merge_into(tally, 4);
}

QUANTIZING(encode_narrow) {
  Tally found;
  FOR_EACH(row, n_rows) {
    const bool is_kept = !kept || kept[row];
    const bool is_pulled = is_kept && gradients[row] != 0.0f;
    const bool is_weighed = is_kept && hessians[row] > 0.0f;
    const float gradient = is_kept ? gradients[row] * float(gradient_scale) : 0.0f;
    const float hessian = is_kept ? hessians[row] * float(hessian_scale) : 0.0f;
    const i64 g = i64(rintf(gradient));
    const i64 h = i64(is_weighed ? larger(rintf(hessian), 1.0f) : rintf(hessian));
    cells_out[row] = g * (1LL << 32) + h;
    found.own[0] += g;
    found.own[1] += h;
    found.own[2] += is_pulled && magnitude(gradient) < COARSE && hessian >= LIGHT;
    found.own[3] += is_weighed && hessian < COARSE;
  }
  found.merge_into(tally, 4);
}
