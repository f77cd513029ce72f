// NVRTC's built-ins, for a host compiler. Each CUDA thread is a fiber, and `wait` yields to the
// scheduler in block.rs. No header is included, so that kernels compile quickly.

#define __device__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time. These are a kernel's only uninitialised statics, so they are its .bss.
#define __shared__ static
#define memcpy __builtin_memcpy
#define EXPORT extern "C" __attribute__((visibility("default")))

struct alignas(8) uint2 { unsigned x, y; };
struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

namespace emulator {

// The layouts of `Kind`, `Request` and `Thread` must match block.rs.
enum Kind : unsigned { BARRIER, SHUFFLE, BALLOT, FAULT };

struct Request {
    Kind kind;
    unsigned line, value, lane;
    const char* fault;
};

struct Thread {
    uint3 thread_index, block_index, block_dim, grid_dim;
    unsigned (*wait)(const Thread*, const Request*);
};

__attribute__((section(".data"))) static const Thread* current;

__attribute__((noinline)) static unsigned wait(Request request) {
    const Thread* self = current;
    unsigned response = self->wait(self, &request);
    current = self;
    return response;
}

[[noreturn]] static void fault(const char* message, unsigned line) {
    for (;;) wait({FAULT, line, 0, 0, message});
}

// Handlers that replace the UBSan runtime library and report failed checks as faults.
struct SourceLocation { const char* file; unsigned line; };
#define UBSAN_HANDLER(check, message) \
    void on_##check(const SourceLocation* location) asm("__ubsan_handle_" #check "_abort"); \
    void on_##check(const SourceLocation* location) { fault(message, location->line); }
UBSAN_HANDLER(type_mismatch_v1, "a misaligned access")
UBSAN_HANDLER(out_of_bounds, "an index out of an array's bounds")
UBSAN_HANDLER(shift_out_of_bounds, "a shift by too much")
UBSAN_HANDLER(divrem_overflow, "an integer division by zero")
UBSAN_HANDLER(add_overflow, "a signed overflow")
UBSAN_HANDLER(sub_overflow, "a signed overflow")
UBSAN_HANDLER(mul_overflow, "a signed overflow")
UBSAN_HANDLER(negate_overflow, "a signed overflow")
#undef UBSAN_HANDLER

}

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

// The layout must match kernel.rs.
struct Entry {
    void (*run)(const emulator::Thread*, const void*);
    unsigned long argument_bytes, max_threads;
    char *shared_start, *shared_end;
};

#define KERNEL(Args, THREADS, ...)                                                \
    static void KERNEL_NAME(const Args& args);                                    \
    static void run_thread(const emulator::Thread* thread, const void* bytes) {   \
        emulator::current = thread;                                               \
        KERNEL_NAME(*static_cast<const Args*>(bytes));                            \
    }                                                                             \
    EXPORT const ::Entry kernel_entry = {run_thread, sizeof(Args), THREADS, __bss_start, _end}; \
    static void KERNEL_NAME(const Args& args)

#define threadIdx (::emulator::current->thread_index)
#define blockIdx (::emulator::current->block_index)
#define blockDim (::emulator::current->block_dim)
#define gridDim (::emulator::current->grid_dim)

inline void __syncthreads(unsigned line = __builtin_LINE()) { emulator::wait({emulator::BARRIER, line}); }

inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned lane_mask, unsigned line = __builtin_LINE()) {
    if (mask != ~0u || lane_mask >= 32) emulator::fault("a shuffle that is not of one whole warp", line);
    return emulator::wait({emulator::SHUFFLE, line, value, threadIdx.x % 32 ^ lane_mask});
}

inline unsigned __ballot_sync(unsigned mask, bool predicate, unsigned line = __builtin_LINE()) {
    if (mask != ~0u) emulator::fault("a ballot that is not of one whole warp", line);
    return emulator::wait({emulator::BALLOT, line, predicate});
}

inline void __syncwarp(unsigned line = __builtin_LINE()) { __ballot_sync(~0u, false, line); }

extern "C" int printf(const char*, ...);
#define assert(condition) ((condition) ? void() : ::emulator::fault("a failed assertion, " #condition, __LINE__))

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }

// Integers only: floating-point atomics would make results depend on the execution order.
template <class T> T atomicMax(T* address, T x) {
    static_assert(sizeof(x | x) == sizeof(T));
    T old = *address;
    *address = x > old ? x : old;
    return old;
}

template <class T> T atomicAdd(T* address, T x) {
    static_assert(sizeof(x | x) == sizeof(T));
    return (*address += x) - x;
}

#define MATH(name, ...) \
    extern "C" double name(__VA_ARGS__(double)) noexcept; \
    extern "C" float name##f(__VA_ARGS__(float)) noexcept;
#define UNARY(type) type
#define BINARY(type) type, type
#define TERNARY(type) type, type, type
MATH(fabs, UNARY) MATH(sqrt, UNARY) MATH(exp, UNARY) MATH(log, UNARY) MATH(sin, UNARY) MATH(cos, UNARY)
MATH(tanh, UNARY) MATH(erfc, UNARY) MATH(pow, BINARY)
MATH(floor, UNARY) MATH(ceil, UNARY) MATH(round, UNARY) MATH(rint, UNARY) MATH(trunc, UNARY)
MATH(copysign, BINARY) MATH(fmod, BINARY) MATH(fmin, BINARY) MATH(fmax, BINARY) MATH(fma, TERNARY)
#undef MATH
#undef UNARY
#undef BINARY
#undef TERNARY

constexpr double INF = __builtin_inf(), QUIET_NAN = __builtin_nan("");

// A GPU has an instruction for each of these.
inline float widen_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short narrow_f16(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
