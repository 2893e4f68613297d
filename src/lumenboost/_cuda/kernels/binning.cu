// One column at a time: keys to sort, counts in ranges of them, and codes. See `cuts.py`.

// Keys sort as the values do. Those of missing values and of rows without weight come last.
// The tally is of values present, of values counted, and the bits of the greatest (or of 0).
KERNEL make_keys(i64 n_rows, const float* values, const int* weights, int* keys_out, i64* tally) {
  Tally found;
  FOR_EACH(row, n_rows) {
    const bool is_present = values[row] == values[row];
    const bool is_counted = is_present && (!weights || weights[row] > 0);
    const int bits = values[row] == 0.0f ? 0 : float_bits(values[row]);  // -0 becomes 0
    keys_out[row] = is_counted ? int(SORTABLE(bits, 0)) : HIGHEST_KEY;
    found.own[0] += is_present;
    found.own[1] += is_counted;
    if (is_present) found.own[2] = larger(found.own[2], i64(bits));
  }
  found.merge_into(tally, 2);
}

// For each part of each bucket, write its weight, minus its least key, and its greatest.
// `ranks` are the running sums of the weights, if there are any.
KERNEL count_parts(i64 n_keys, const int* keys, const i64* ranks, i64 n_buckets, const i64* bounds,
                   i64* parts_out) {
  FOR_EACH(part, n_buckets * PARTS) {
    const i64 low = bounds[part / PARTS], span = bounds[n_buckets + part / PARTS] - low + 1;
    const i64 first = count_up_to(keys, n_keys, low - 1 + span * (part % PARTS) / PARTS);
    const i64 stop = count_up_to(keys, n_keys, low - 1 + span * (part % PARTS + 1) / PARTS);
    i64* out = parts_out + 3 * part;
    out[0] = stop - first;
    if (ranks && first < stop) out[0] = ranks[stop - 1] - (first ? ranks[first - 1] : 0);
    out[1] = first < stop ? -i64(keys[first]) : LOWEST_KEY;
    out[2] = first < stop ? i64(keys[stop - 1]) : LOWEST_KEY;
  }
}

// Without edges the column is categorical, and its values are its codes.
KERNEL find_codes(i64 n_rows, const float* values, i64 n_bins, const float* edges, i64 missing_code,
                  int* codes_out) {
  FOR_EACH(row, n_rows) {
    const float value = values[row];
    if (value != value) codes_out[row] = int(missing_code);
    else codes_out[row] = edges ? int(count_up_to(edges + 1, n_bins - 1, value)) : int(value);
  }
}
