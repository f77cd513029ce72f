//! Vectorized implementations of the float functions of [`Reals`](crate::Reals).
//!
//! `functions.rs` is compiled once for each precision, with the constants of `single` or `double`.
//! Every operation, including FMA, is correctly rounded, so results are bit-identical across
//! instruction sets. `simd::codegen` compiles this module a second time, to emit CUDA C++.

pub mod double;
pub mod single;

use super::prelude::{self, *};
use super::{Isa, LibmFunction, apply_fallback};

/// Horner's method. It is latency-bound, so from 7 coefficients on, the even and odd terms run as
/// two independent dependency chains.
#[inline(always)]
fn evaluate_polynomial<S: Isa, V: SimdFloat<S>, const N: usize>(
    x: V,
    coefficients: [V::Element; N],
) -> V {
    let (step, chain_count) = if N < 7 { (x, 1) } else { (x * x, 2) };
    let mut sums = [x; 2];
    for degree in (chain_count - 1..N).rev() {
        let (sum, constant) =
            (&mut sums[degree % chain_count], V::splat(x.token(), coefficients[degree]));
        *sum =
            if degree + chain_count >= N { constant } else { sum.mul_add_precise(step, constant) };
    }
    match chain_count {
        1 => sums[0],
        // The constant term comes last, so that it is rounded only once.
        _ => sums[0].mul_add_precise(x, sums[1]).mul_add_precise(x, coefficients[0]),
    }
}
