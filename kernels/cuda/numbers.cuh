// The dtypes, the casts between them, and the arithmetic that generated formulas call. Each
// function has the semantics of the Rust function of the same name.

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// Storage-only types. Their compute type is f32.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class F> struct Complex { F re, im; };
using c64 = Complex<f32>;
using c128 = Complex<f64>;

#ifdef __CUDACC_RTC__
constexpr f64 INF = 1.0 / 0.0;
constexpr f64 QUIET_NAN = 0.0 / 0.0;
#endif

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Candidates> constexpr bool is_any_of = (is_same<T, Candidates> || ...);
template <class T> constexpr bool is_half = is_any_of<T, f16, bf16>;
template <class T> constexpr bool is_float = is_any_of<T, f16, bf16, f32, f64>;
template <class T> constexpr bool is_complex = is_any_of<T, c64, c128>;
template <class T> constexpr bool is_signed = is_any_of<T, i8, i16, i32, i64>;
template <class T> constexpr bool is_unsigned = is_any_of<T, u8, u16, u32, u64>;
template <class T> constexpr bool is_integer = is_signed<T> || is_unsigned<T>;

template <bool CONDITION, class IfTrue, class IfFalse> struct ConditionalImpl { using Type = IfTrue; };
template <class IfTrue, class IfFalse> struct ConditionalImpl<false, IfTrue, IfFalse> { using Type = IfFalse; };
template <bool CONDITION, class IfTrue, class IfFalse> using Conditional = typename ConditionalImpl<CONDITION, IfTrue, IfFalse>::Type;

// The compute type of T, for sums and formulas.
template <class T>
using Compute = Conditional<is_half<T>, f32,
                Conditional<is_same<T, u32>, i64,
                Conditional<is_any_of<T, i8, i16, u8, u16>, i32, T>>>;

// The unsigned type for wrapping arithmetic on T.
template <class T> using Wrapping = Conditional<sizeof(T) == 8, u64, u32>;

template <class To, class From> DEVICE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

#ifdef __CUDACC_RTC__
DEVICE f32 widen_f16(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u16 narrow_f16(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

DEVICE u16 narrow_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Rounds to odd, so that a second rounding to a half type has no double-rounding error.
DEVICE f32 round_to_odd(f64 exact) {
    f32 nearest = f32(exact);
    if (f64(nearest) == exact || exact != exact) return nearest;
    return bit_cast<f32>((bit_cast<u32>(nearest) - (::fabs(f64(nearest)) > ::fabs(exact))) | 1u);
}

template <class T> DEVICE constexpr T highest() {
    if constexpr (is_same<T, f16>) return {0x7c00};
    else if constexpr (is_same<T, bf16>) return {0x7f80};
    else if constexpr (is_float<T>) return T(INF);
    else if constexpr (is_signed<T>) return T(~0ull >> (65 - 8 * sizeof(T)));
    else return T(~0ull);
}

template <class T> DEVICE constexpr T lowest() {
    if constexpr (is_half<T>) return {u16(highest<T>().bits | 0x8000)};
    else if constexpr (is_float<T>) return T(-INF);
    else if constexpr (is_signed<T>) return T(-highest<T>() - 1);
    else return T(0);
}

// Integers wrap, and a float truncates and saturates, with NaN as 0. A bool is `x != 0`, and any
// other real type takes the real part of a complex number.
template <class To, class From> DEVICE To cast(From x) {
    if constexpr (is_same<To, From>) return x;
    else if constexpr (is_same<From, f16>) return cast<To>(widen_f16(x.bits));
    else if constexpr (is_same<From, bf16>) return cast<To>(bit_cast<f32>(u32(x.bits) << 16));
    else if constexpr (is_complex<From> && is_complex<To>) return {cast<decltype(To::re)>(x.re), cast<decltype(To::re)>(x.im)};
    else if constexpr (is_complex<From> && is_same<To, bool>) return x.re != 0 || x.im != 0;
    else if constexpr (is_complex<From>) return cast<To>(x.re);
    else if constexpr (is_complex<To>) return {cast<decltype(To::re)>(x), 0};
    else if constexpr (is_half<To> && !is_same<From, f32>) return cast<To>(round_to_odd(f64(x)));
    else if constexpr (is_same<To, f16>) return {narrow_f16(x)};
    else if constexpr (is_same<To, bf16>) return {narrow_bf16(x)};
    else if constexpr (is_float<From> && is_integer<To>) {
        if (x >= From(highest<To>())) return highest<To>();
        if (x <= From(lowest<To>())) return lowest<To>();
        return x == x ? To(x) : To(0);
    } else return To(x);
}

template <class V> DEVICE V constant(f64 value) { return cast<V>(value); }

// The methods of `Lanes`. Integers wrap, and integer division by zero returns 0.

template <class V> DEVICE V add(V x, V y) {
    if constexpr (is_integer<V>) return V(Wrapping<V>(x) + Wrapping<V>(y));
    else if constexpr (is_complex<V>) return {x.re + y.re, x.im + y.im};
    else return x + y;
}

template <class V> DEVICE V sub(V x, V y) {
    if constexpr (is_integer<V>) return V(Wrapping<V>(x) - Wrapping<V>(y));
    else if constexpr (is_complex<V>) return {x.re - y.re, x.im - y.im};
    else return x - y;
}

template <class V> DEVICE V mul(V x, V y) {
    if constexpr (is_integer<V>) return V(Wrapping<V>(x) * Wrapping<V>(y));
    else if constexpr (is_complex<V>) return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
    else if constexpr (is_same<V, bool>) return x && y;
    else return x * y;
}

template <class V> DEVICE V neg(V x) {
    if constexpr (is_integer<V>) return sub(V(0), x);
    else return -x;
}

template <class V> DEVICE V div(V x, V y) {
    if constexpr (is_integer<V>) return y == 0 ? V(0) : is_signed<V> && y == V(-1) ? neg(x) : V(x / y);
    else return x / y;
}

template <class V> DEVICE V abs(V x) {
    if constexpr (is_same<V, f32>) return ::fabsf(x);
    else if constexpr (is_same<V, f64>) return ::fabs(x);
    else if constexpr (is_signed<V>) return x < 0 ? neg(x) : x;
    else return x;
}

#define DEFINE_FLOAT_FUNCTION(name, f32_function, f64_function)  \
    template <class V> DEVICE V name(V x) {                      \
        if constexpr (is_same<V, f32>) return ::f32_function(x); \
        else return cast<V>(::f64_function(f64(x)));             \
    }
DEFINE_FLOAT_FUNCTION(sqrt, sqrtf, sqrt)
DEFINE_FLOAT_FUNCTION(exp, expf, exp)
DEFINE_FLOAT_FUNCTION(ln, logf, log)
DEFINE_FLOAT_FUNCTION(tanh, tanhf, tanh)
DEFINE_FLOAT_FUNCTION(erfc, erfcf, erfc)

template <class V> DEVICE V pow(V x, V exponent) {
    if constexpr (is_same<V, f32>) return ::powf(x, exponent);
    else return cast<V>(::pow(f64(x), f64(exponent)));
}

// The cases of `LibmFunction`. They are `__noinline__` because CUDA's implementations are large.
template <class V> __device__ __noinline__ V libm_remainder(V x, V y) {
    if constexpr (is_same<V, f32>) return ::fmodf(x, y);
    else return ::fmod(x, y);
}
template <class V> __device__ __noinline__ V libm_sin(V x) { return ::sin(f64(x)); }
template <class V> __device__ __noinline__ V libm_cos(V x) { return ::cos(f64(x)); }

template <class V> DEVICE V fma(V x, V y, V z) {
    if constexpr (is_same<V, f32>) return ::fmaf(x, y, z);
    else if constexpr (is_same<V, f64>) return ::fma(x, y, z);
    else return add(mul(x, y), z);
}

template <class V> constexpr int FRACTION_BITS = is_same<V, f32> ? 23 : 52;
template <class V> constexpr int EXPONENT_BIAS = is_same<V, f32> ? 127 : 1023;

template <class V> DEVICE V clamp_exponent(V x) {
    constexpr V LIMIT = EXPONENT_BIAS<V> - 1;
    return x < -LIMIT ? -LIMIT : x < LIMIT ? x : LIMIT;
}

template <class V> DEVICE V exponent(V x) {
    const i32 biased = i32(bit_cast<Wrapping<V>>(abs(x)) >> FRACTION_BITS<V>);
    return clamp_exponent(V(biased - EXPONENT_BIAS<V>));
}

template <class V> DEVICE V power_of_two(V x) {
    // Adding 2^FRACTION_BITS to a small non-negative integer leaves that integer in the low bits.
    constexpr V OFFSET = V(1ull << FRACTION_BITS<V>) + EXPONENT_BIAS<V>;
    return bit_cast<V>(bit_cast<Wrapping<V>>(clamp_exponent(x) + OFFSET) << FRACTION_BITS<V>);
}

template <class V> DEVICE V saturating_mul(V x, V y) {
    const V wrapped = mul(x, y);
    const bool fits = x == 0 || (x == -1 ? y != lowest<V>() : wrapped / x == y);
    return fits ? wrapped : (x < 0) == (y < 0) ? highest<V>() : lowest<V>();
}

DEVICE i32 divide_double_word(i32 low, i32 high, i32 divisor) {
    return i32(i64((u64(high) << 32) + u64(i64(low))) / i64(u32(divisor)));
}

// Long division of the magnitude, which is below 2^95, by 32-bit digits.
DEVICE i64 divide_double_word(i64 low, i64 high, i64 divisor) {
    u64 upper = u64(high) - (low < 0), lower = u64(low);
    const bool is_negative = i64(upper) < 0;
    if (is_negative) {
        upper = ~upper + (lower == 0);
        lower = 0 - lower;
    }
    const u64 count = u32(divisor), leading = upper << 32 | lower >> 32;
    const u64 quotient = leading / count << 32 | (leading % count << 32 | u32(lower)) / count;
    return i64(is_negative ? 0 - quotient : quotient);
}

// The methods of `Integers`. `shift` is taken modulo 32.

DEVICE i32 shift_left(i32 x, i32 shift) { return i32(u32(x) << (shift & 31)); }
DEVICE i32 shift_right(i32 x, i32 shift) { return x >> (shift & 31); }

DEVICE i32 shift_right_rounded(i32 x, i32 shift) {
    i32 magnitude = i32((u32(abs(x)) + (1u << (shift & 31) >> 1)) >> (shift & 31));
    return x < 0 ? neg(magnitude) : magnitude;
}

DEVICE i32 multiply_high(i32 x, i32 y) {
    i64 product = (i64(x) * y + (1 << 30)) >> 31;
    return product > highest<i32>() ? highest<i32>() : i32(product);
}
