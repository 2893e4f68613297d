// Loops over rows. Each is compiled only around the formulas that it names, and has a twin in
// `_objectives/` or `_metrics/`. Arrays are [n_outputs, n_rows], and null weights are all 1.

#ifdef LOSS
KERNEL write_gradients(i64 n_rows, const float* margins, const float* labels, const float* weights,
                       double positive_weight, double first, double second, float* gradients_out,
                       float* hessians_out, bool* overflowed_out) {
  FOR_EACH(row, n_rows) {
    const Pair pair = LOSS(margins[row], labels[row], first, second, 0);
    const float factor = labels[row] == 1.0f ? float(positive_weight) : 1.0f;
    const float weight = (weights ? weights[row] : 1.0f) * factor;
    gradients_out[row] = weight > 0.0f ? float(pair.gradient * weight) : 0.0f;
    hessians_out[row] = weight > 0.0f ? float(pair.hessian * weight) : 0.0f;
    if (!is_finite(gradients_out[row]) || !is_finite(hessians_out[row])) *overflowed_out = true;
  }
}
#endif

#ifdef LINK
KERNEL map_values(i64 n_values, const float* values, float* results_out) {
  FOR_EACH(i, n_values) results_out[i] = LINK(values[i], 0);
}
#endif

#ifdef EXP
KERNEL softmax(i64 n_rows, i64 n_classes, const float* margins, float* probabilities_out) {
  FOR_EACH(row, n_rows) {
    const i64 stop = n_classes * n_rows;
    float highest = margins[row], sum = 0.0f;
    for (i64 at = row; at < stop; at += n_rows) highest = AT_LEAST(margins[at], highest, 0);
    for (i64 at = row; at < stop; at += n_rows)
      sum += probabilities_out[at] = EXP(margins[at] - highest, 0);
    for (i64 at = row; at < stop; at += n_rows) probabilities_out[at] /= sum;
  }
}

// `gradients` arrives with the probabilities.
KERNEL softmax_gradients(i64 n_rows, i64 n_classes, const float* labels, const float* weights,
                         float* gradients, float* hessians_out, bool* overflowed_out) {
  FOR_EACH(at, n_classes * n_rows) {
    const i64 row = at % n_rows;
    const Pair pair = CROSS_ENTROPY(gradients[at], labels[row] == float(at / n_rows), 0);
    const float weight = weights ? weights[row] : 1.0f;
    gradients[at] = weight > 0.0f ? float(pair.gradient * weight) : 0.0f;
    hessians_out[at] = weight > 0.0f ? float(pair.hessian * weight) : 0.0f;
    if (!is_finite(gradients[at])) *overflowed_out = true;
  }
}

KERNEL score_of_label(i64 n_rows, const float* scores, const float* labels, float* chosen_out) {
  FOR_EACH(row, n_rows) chosen_out[row] = scores[i64(labels[row]) * n_rows + row];
}
#endif

#ifdef TERM
// Each block sums BLOCK rows, by adding the back half to the front again and again, as the CPU does.
KERNEL sum_terms(i64 n_rows, const float* scores, const float* labels, const float* weights,
                 double first, double second, double* block_sums_out) {
  __shared__ double terms[BLOCK];
  const i64 start = i64(blockIdx.x) * BLOCK;
  int length = int(smaller(i64(BLOCK), n_rows - start));
  FOR_EACH_IN_BLOCK(i, length) {
    const double term = TERM(double(scores[start + i]), double(labels[start + i]), first, second, 0);
    const float weight = weights ? weights[start + i] : 1.0f;
    terms[i] = weight > 0.0f ? term * weight : 0.0;
  }
  while (length > 1) {
    const int n_pairs = length / 2;
    length -= n_pairs;
    __syncthreads();
    FOR_EACH_IN_BLOCK(i, n_pairs) terms[i] += terms[length + i];
  }
  if (threadIdx.x == 0) block_sums_out[blockIdx.x] = terms[0];
}
#endif
