// Enough of CUDA to build our kernels with a host compiler.
//
// A block's threads are fibres. Each runs until it reaches a barrier or ends, and only then does the
// next. So code that needs a barrier and lacks one goes wrong in at least one order of the threads.

#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(n)
#define __shared__ static  // one block runs at a time, and finds what the last one left

struct Index {
  unsigned x, y, z;
};
static Index threadIdx, blockIdx, gridDim;

template <class T> T atomicAdd(T* place, T value) { return std::exchange(*place, *place + value); }
template <class T> T atomicMax(T* place, T value) {
  return std::exchange(*place, value > *place ? value : *place);
}

static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
static long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

namespace host {

enum Order { ASCENDING, DESCENDING, SHUFFLED };
constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 14;

static ucontext_t scheduler, fibres[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static void (*body)(void**);
static void** arguments;
static int n_waiting;

// Return the `turn`th of n. A shuffle steps through them by a prime that exceeds any n.
static unsigned pick(int order, unsigned turn, unsigned n, unsigned seed) {
  if (order == SHUFFLED) return (turn * 2654435761ULL + seed * 40503ULL) % n;
  return order == ASCENDING ? turn : n - 1 - turn;
}

// Return false if only some of the threads reached a barrier.
static bool run_block(unsigned n_threads, int order) {
  static unsigned n_passes;
  for (unsigned thread = 0; thread < n_threads; ++thread) {
    getcontext(fibres + thread);
    fibres[thread].uc_stack.ss_sp = stacks[thread];
    fibres[thread].uc_stack.ss_size = STACK_BYTES;
    fibres[thread].uc_link = &scheduler;
    makecontext(fibres + thread, +[] { body(arguments); }, 0);
  }
  do {
    n_waiting = 0, ++n_passes;
    for (unsigned turn = 0; turn < n_threads; ++turn) {
      threadIdx = {pick(order, turn, n_threads, n_passes), 0, 0};
      swapcontext(&scheduler, fibres + threadIdx.x);
    }
  } while (n_waiting == int(n_threads));
  return n_waiting == 0;
}

// What Python must pass for a parameter: a type of its own, or an array of some dtype.
template <class T> constexpr const char* spelling = nullptr;
template <class T> constexpr const char* spelling<const T*> = spelling<T*>;
template <> constexpr const char* spelling<long long> = "int";
template <> constexpr const char* spelling<double> = "float";
template <> constexpr const char* spelling<void*> = "any";
template <> constexpr const char* spelling<bool*> = "bool";
template <> constexpr const char* spelling<unsigned char*> = "uint8";
template <> constexpr const char* spelling<unsigned*> = "uint32";
template <> constexpr const char* spelling<int*> = "int32";
template <> constexpr const char* spelling<long long*> = "int64";
template <> constexpr const char* spelling<float*> = "float32";
template <> constexpr const char* spelling<double*> = "float64";

template <class... T> const char* parameter(void (*)(T...), unsigned index) {
  const char* all[] = {spelling<T>..., ""};
  return all[index];
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), void** values, std::index_sequence<I...>) {
  kernel(*(T*)values[I]...);
}

template <class... T> void call(void (*kernel)(T...), void** values) {
  call(kernel, values, std::index_sequence_for<T...>());
}

}  // namespace host

static void __syncthreads() {
  ++host::n_waiting;
  swapcontext(host::fibres + threadIdx.x, &host::scheduler);
}

#define EXPORT(kernel)                                                                        \
  extern "C" const char* kernel##_parameter(unsigned i) { return host::parameter(kernel, i); } \
  extern "C" void kernel##_body(void** values) { host::call(kernel, values); }

extern "C" bool launch(void (*body)(void**), void** values, const Index* grid, unsigned n_threads,
                       int order) {
  host::body = body, host::arguments = values, gridDim = *grid;
  const unsigned n_blocks = grid->x * grid->y * grid->z;
  for (unsigned turn = 0; turn < n_blocks; ++turn) {
    const unsigned block = host::pick(order, turn, n_blocks, 1);
    blockIdx = {block % grid->x, block / grid->x % grid->y, block / grid->x / grid->y};
    if (!host::run_block(n_threads, order)) return false;
  }
  return true;
}
