// What every file of kernels starts with. No header is included, so NVRTC needs no toolkit.

using u8 = unsigned char;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

// The whole grid shares out n items.
#define FOR_EACH(i, n) \
  for (i64 i = i64(blockIdx.x) * THREADS + threadIdx.x; i < (n); i += i64(gridDim.x) * THREADS)
// One block does.
#define FOR_EACH_IN_BLOCK(i, n) for (int i = threadIdx.x; i < (n); i += THREADS)

// What a formula returns for a row. A double holds a float32 exactly.
struct Pair {
  double gradient, hessian;
};

__device__ inline int float_bits(float x) { return __float_as_int(x); }
__device__ inline float bits_float(int bits) { return __int_as_float(bits); }
__device__ inline i64 double_bits(double x) { return __double_as_longlong(x); }
__device__ inline double bits_double(i64 bits) { return __longlong_as_double(bits); }
__device__ inline float magnitude(float x) { return fabsf(x); }
__device__ inline double magnitude(double x) { return fabs(x); }
__device__ inline float square_root(float x) { return sqrtf(x); }
__device__ inline double square_root(double x) { return sqrt(x); }
__device__ inline bool is_finite(float x) { return (float_bits(x) & 0x7FFFFFFF) < 0x7F800000; }

template <class T>
__device__ T smaller(T a, T b) { return b < a ? b : a; }
template <class T>
__device__ T larger(T a, T b) { return b > a ? b : a; }

__device__ inline void add_to(i64* sum, i64 value) { atomicAdd((u64*)sum, u64(value)); }

// Count the items of an ascending array that are at most `value`.
template <class T, class V>
__device__ i64 count_up_to(const T* items, i64 n, V value) {
  i64 low = 0;
  while (low < n) {
    const i64 middle = (low + n) >> 1;
    if (items[middle] <= value) low = middle + 1;
    else n = middle;
  }
  return low;
}

// Four numbers that all threads work out together: the first `n_sums` are sums, the rest maxima.
struct Tally {
  i64 own[4] = {0, 0, 0, 0};

  // Every thread of the block must call this, and only once.
  __device__ void merge_into(i64* tally, int n_sums) const {
    __shared__ i64 parts[4][THREADS];
    for (int k = 0; k < 4; ++k) parts[k][threadIdx.x] = own[k];
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const int k = threadIdx.x / 8;
    i64 total = 0;
    for (int i = threadIdx.x % 8; i < THREADS; i += 8)
      total = k < n_sums ? total + parts[k][i] : larger(total, parts[k][i]);
    if (k < n_sums) add_to(tally + k, total);
    else atomicMax(tally + k, total);
  }
};
