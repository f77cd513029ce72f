// Utilities for kernel templates: the entry point, vectorized loads and stores, and warp shuffles.

#define UNROLL _Pragma("unroll")

#ifdef __CUDACC_RTC__
#if __CUDA_ARCH__ >= 700
// Lets a kernel take the address of its arguments without copying them for each thread.
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// Declares the entry point, with parameter `args`. The variadic arguments are the launch bounds:
// the maximum threads per block and, optionally, the minimum blocks per multiprocessor.
#define KERNEL(Args, ...) \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) KERNEL_NAME(const GRID_CONSTANT Args args)
#endif

template <class T> DEVICE constexpr T least(T x, T y) { return y < x ? y : x; }
template <class T> DEVICE constexpr T greatest(T x, T y) { return y > x ? y : x; }
template <class T, class U> DEVICE constexpr T div_ceil(T x, U y) { return (x + y - 1) / y; }

// The size of the widest memory access, up to 16 bytes, that divides SIZE.
template <u64 SIZE> constexpr int WORD_BYTES = (SIZE | 16) & ~((SIZE | 16) - 1);

// N contiguous values, aligned for vectorized loads and stores.
template <class T, int N> struct alignas(WORD_BYTES<sizeof(T) * N>) Pack {
    T values[N];

    DEVICE T& operator[](int index) { return values[index]; }
    DEVICE const T& operator[](int index) const { return values[index]; }
};

// The bits of pack P, as the widest integer words that its alignment allows.
template <class P> struct Words {
    using Word = Conditional<alignof(P) == 16, uint4,
                 Conditional<alignof(P) == 8, uint2,
                 Conditional<alignof(P) == 4, u32,
                 Conditional<alignof(P) == 2, u16, u8>>>>;
    static constexpr int COUNT = sizeof(P) / sizeof(Word);
    Word words[COUNT];
};

// `load` and `store` require an address with the alignment of `Pack<T, N>`.
template <int N, class T> DEVICE Pack<T, N> load(const T* source) {
    using PackWords = Words<Pack<T, N>>;
    auto words = reinterpret_cast<const typename PackWords::Word*>(source);
    PackWords raw;
    UNROLL for (int word = 0; word < PackWords::COUNT; ++word) raw.words[word] = words[word];
    return bit_cast<Pack<T, N>>(raw);
}

template <class T, int N> DEVICE void store(T* destination, const Pack<T, N>& pack) {
    using PackWords = Words<Pack<T, N>>;
    auto words = reinterpret_cast<typename PackWords::Word*>(destination);
    PackWords raw = bit_cast<PackWords>(pack);
    UNROLL for (int word = 0; word < PackWords::COUNT; ++word) words[word] = raw.words[word];
}

constexpr int WARP = 32;

// Returns `x` from lane `lane_id ^ lane_mask`. All lanes of the warp must participate.
template <class T> DEVICE T shuffle_xor(T x, int lane_mask) {
    constexpr int COUNT = (sizeof(T) + 3) / 4;
    u32 words[COUNT] = {};
    memcpy(words, &x, sizeof(T));
    UNROLL for (int word = 0; word < COUNT; ++word) {
        words[word] = __shfl_xor_sync(0xffffffff, words[word], lane_mask);
    }
    memcpy(&x, words, sizeof(T));
    return x;
}
