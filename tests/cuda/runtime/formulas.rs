//! Generated CUDA formulas and the prelude's casts, against their Rust equivalents.

use kernels::cuda::{Grid, Source, Stream};
use kernels::extend::{Combiner, Max, TracedFormula};
use kernels::{Complex32, Complex64, Element, Integers, Lanes, bf16, f16};

use super::TestKernel;
use crate::harness;

kernels::formulas! {
    /// Uses every exactly rounded operation of `Lanes`.
    Mixed(a, b; scale) = {
        let condition = (a.lt(b) & !a.eq(a.zero())) | b.ge(a.constant(f64::INFINITY));
        V::select(condition, (a * b + a) / b - scale, -(a.abs().sqrt()) * 2.5)
    };
}

const FIXED_POINT: TracedFormula = TracedFormula::new::<i32>(2, |[a, b, ..], _| {
    let shift = a.constant(3.0);
    a.multiply_high(b).shift_right_rounded(shift) + a.shift_left(shift) + b.shift_right(shift)
});

fn create_pairwise_kernel<T: Element>(formula: TracedFormula) -> TestKernel {
    let body = "out[tid] = formula(in[threadIdx.x], in[blockIdx.x], constant<In>(7));";
    TestKernel::new::<T, T>(Source::new("pairwise").formula("formula", formula), body)
}

/// Compares `formula` with `expected` on each pair of `values`. Debug output distinguishes -0 from
/// 0.
fn check<T: Element>(
    stream: &Stream,
    formula: TracedFormula,
    values: &[T],
    expected: fn(T, T) -> T,
) {
    let (count, grid) = (values.len(), Grid::new(values.len(), values.len() as u32));
    let actual: Vec<T> =
        create_pairwise_kernel::<T>(formula).run(stream, grid, values, count * count).unwrap();
    for (index, actual) in actual.into_iter().enumerate() {
        let (a, b) = (values[index % count], values[index / count]);
        assert_eq!(format!("{actual:?}"), format!("{:?}", expected(a, b)), "of {a:?} and {b:?}");
    }
}

const FLOATS: [f32; 9] = [0.0, -0.0, 0.1, -1.7, 3.3, 1e-40, 3e38, f32::INFINITY, f32::NAN];
const INTEGERS: [i32; 8] = [0, 1, -1, 12, -100, 1 << 30, i32::MAX, i32::MIN];

/// Rounding ties, the limits of each narrower type, and adjacent values.
#[rustfmt::skip]
const BOUNDARY_VALUES: [f64; 24] = [
    0.0, -0.0, 0.5, -1.5, 127.9, -128.9, 255.5, 2049.0, 2_049.000_000_1, 257.0, 257.000_000_01,
    65_519.9, 65_520.0, 3e-8, 1e-45, 2_147_483_648.0, -2_147_483_649.0, 4_294_967_296.5, 1e19,
    -1e19, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
];

/// Casts each input to every type and then to c128, which is exact except for large 64-bit
/// integers.
const CASTS: &str = "
    auto x = in[tid];
    c128 casts[] = {AS(f32), AS(f64), AS(f16), AS(bf16), AS(bool), AS(i8), AS(i16), AS(i32),
                    AS(i64), AS(u8), AS(u16), AS(u32), AS(u64), AS(c64)};
    for (int to = 0; to < 14; ++to) out[tid * 14 + to] = casts[to];";

fn create_cast_kernel<T: Element>() -> TestKernel {
    TestKernel::new::<T, Complex64>(
        Source::new("casts").text("#define AS(T) cast<c128>(cast<T>(x))"),
        CASTS,
    )
}

fn check_casts<T: Element>(stream: &Stream) {
    macro_rules! cast_to_each {
        ($x:ident: $($to:ty),*) => { [$(Element::cast::<Complex64>(Element::cast::<$to>($x))),*] };
    }
    let values = BOUNDARY_VALUES.map(|value| Complex64::new(value, 1.0).cast::<T>());
    let actual: Vec<Complex64> =
        create_cast_kernel::<T>().run(stream, Grid::new(1, 24), &values, 24 * 14).unwrap();
    for (x, actual) in values.into_iter().zip(actual.chunks(14)) {
        let expected = cast_to_each!(x: f32, f64, f16, bf16, bool, i8, i16, i32, i64, u8, u16, u32, u64, Complex32);
        assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "of {x:?} in {}", T::DTYPE);
    }
}

on_each_device! {
    fn float_formula_rounds_after_each_operation(stream: &Stream) {
        check(stream, TracedFormula::of::<Mixed>(), &FLOATS, |a, b| {
            let condition = a < b && a != 0.0 || b == f32::INFINITY;
            if condition { (a * b + a) / b - 7.0 } else { -a.abs().sqrt() * 2.5 }
        });
    }

    fn integer_formula_wraps_and_division_by_zero_gives_zero(stream: &Stream) {
        check(stream, TracedFormula::of::<Mixed>(), &INTEGERS, |a, b| {
            if a < b && a != 0 || b == i32::MAX {
                let dividend = a.wrapping_mul(b).wrapping_add(a);
                (if b == 0 { 0 } else { dividend.wrapping_div(b) }).wrapping_sub(7)
            } else {
                -(f64::from(a.wrapping_abs()).sqrt() as i32) * 2
            }
        });
        check(stream, FIXED_POINT, &INTEGERS, |a, b| {
            let product = ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31).min(i32::MAX.into());
            ((product as f64 / 8.0).round() as i32).wrapping_add(a << 3).wrapping_add(b >> 3)
        });
    }

    fn max_propagates_nan_and_keeps_first_of_tie(stream: &Stream) {
        let expected = |a: f32, b: f32| if b.is_nan() || b > a { b } else { a };
        check(stream, Combiner::of::<Max>().expression, &FLOATS, expected);
    }

    fn casts_match_rust(stream: &Stream) {
        check_casts::<f64>(stream);
        check_casts::<f32>(stream);
        check_casts::<f16>(stream);
        check_casts::<bf16>(stream);
        check_casts::<i64>(stream);
        check_casts::<u32>(stream);
        check_casts::<bool>(stream);
        check_casts::<Complex32>(stream);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_formulas_and_casts() {
    let mixed = TracedFormula::of::<Mixed>();
    let formulas = [
        create_pairwise_kernel::<f64>(mixed),
        create_pairwise_kernel::<u8>(mixed),
        create_pairwise_kernel::<i32>(FIXED_POINT),
    ];
    let casts = [
        create_cast_kernel::<f64>(),
        create_cast_kernel::<f16>(),
        create_cast_kernel::<bf16>(),
        create_cast_kernel::<Complex32>(),
    ];
    harness::compile_sources(formulas.into_iter().chain(casts).map(|kernel| kernel.0));
}

#[test]
fn combiner_is_looked_up_by_key() {
    let find_combiner =
        |reducer| Combiner::named(format!("reduce dtype=f32 reducer={reducer}").parse().unwrap());
    assert_eq!(find_combiner("max"), Some(Combiner::of::<Max>()));
    assert_eq!(find_combiner("var"), None);
}
