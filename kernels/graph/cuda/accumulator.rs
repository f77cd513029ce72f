//! The accumulators of reductions, and CUDA C++ code generation for their methods.

use crate::DType;
use crate::cuda::Source;
use crate::graph::accumulators::AccumulatorMethod;
use crate::graph::formulas::{DivideOrZero, MaskedExp};
use crate::graph::reduction::AccumulatorVTable;
use crate::ops::formula::{Formula, Loaded};
use crate::simd::{Lanes, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccumulatorKind {
    VTable(&'static AccumulatorVTable),
    /// The maximum key, and the sum of `exp(key - max)`.
    SoftmaxNormalizers,
    /// The softmax normalizers, and the sum of the messages weighted by the softmax of the keys.
    SoftmaxWeightedSum,
}

impl AccumulatorKind {
    pub fn part_count(self) -> usize {
        match self {
            Self::VTable(vtable) => vtable.part_count,
            Self::SoftmaxNormalizers => 2,
            Self::SoftmaxWeightedSum => 3,
        }
    }

    /// A GPU has no floating-point exception flags, so it always uses the extended-range fallback.
    pub fn with_extended_range(self, dtype: DType) -> Self {
        let Self::VTable(vtable) = self else { return self };
        vtable.get_fallback(dtype).map_or(self, |(fallback, _)| Self::VTable(fallback))
    }

    /// Appends the `Methods` struct that `accumulator.cuh` describes, under the name `name`.
    pub fn emit_methods(self, source: Source, name: &str) -> Source {
        let part_count = self.part_count();
        let has_argmax = matches!(self, Self::VTable(vtable) if vtable.has_argmax);
        let key_part_count = if self == Self::SoftmaxWeightedSum { 2 } else { 0 };
        source
            .text(format!("struct {name} {{"))
            .text(format!(
                "static constexpr int PART_COUNT = {part_count}, KEY_PART_COUNT = {key_part_count};"
            ))
            .text(format!("static constexpr bool HAS_ARGMAX = {has_argmax};"))
            .function("start", &[1], &|x| {
                self.record_method(&[], AccumulatorMethod::Start { edge: x[0] })
            })
            .function("update", &[part_count, 4], &|x| {
                let [message, key, edge, count] =
                    std::array::from_fn(|index| x[part_count + index]);
                self.record_method(
                    &x[..part_count],
                    AccumulatorMethod::Add { message, key, edge, count },
                )
            })
            .function("merge", &[part_count, part_count, 2], &|x| {
                let (late, counts) =
                    (&x[part_count..2 * part_count], [x[2 * part_count], x[2 * part_count + 1]]);
                self.record_method(&x[..part_count], AccumulatorMethod::Merge { late, counts })
            })
            .function("average", &[part_count, 1], &|x| {
                self.record_method(
                    &x[..part_count],
                    AccumulatorMethod::Average { count: x[part_count] },
                )
            })
            .function("finish", &[part_count, 2], &|x| {
                self.record_method(
                    &x[..part_count],
                    AccumulatorMethod::Finish {
                        count: x[part_count],
                        parameter: x[part_count + 1],
                    },
                )
            })
            .text("};")
    }

    fn record_method(self, state: &[Symbol], method: AccumulatorMethod<'_, Symbol>) -> Vec<Symbol> {
        match self {
            Self::VTable(vtable) => (vtable.record_method)(state, method),
            Self::SoftmaxNormalizers | Self::SoftmaxWeightedSum => {
                online_softmax(state, method)[..self.part_count()].into()
            }
        }
    }
}

/// Single-pass softmax: whenever the running maximum increases, the partial sums are rescaled.
fn online_softmax<V: Lanes>(state: &[V], method: AccumulatorMethod<'_, V>) -> [V; 3] {
    let merge = |[late_max, late_total, late_sum]: [V; 3]| {
        let [max, total, sum] = pad_parts(state);
        // One side is scaled by 1, so a single exponential is enough.
        let (scale, one) =
            (eval_binary::<MaskedExp, V>(max.min(late_max), max.max(late_max)), max.constant(1.0));
        let max_increases = late_max.gt(max);
        let (early_scale, late_scale) =
            (V::select(max_increases, scale, one), V::select(max_increases, one, scale));
        [
            max.max(late_max),
            total * early_scale + late_total * late_scale,
            sum * early_scale + late_sum * late_scale,
        ]
    };
    match method {
        AccumulatorMethod::Start { edge } => {
            [edge.constant(f64::NEG_INFINITY), edge.zero(), edge.zero()]
        }
        AccumulatorMethod::Add { message, key, .. } => merge([key, key.constant(1.0), message]),
        AccumulatorMethod::Merge { late, .. } => merge(pad_parts(late)),
        AccumulatorMethod::Average { .. } => pad_parts(state),
        AccumulatorMethod::Finish { .. } => {
            let [max, total, sum] = pad_parts(state);
            // A key of +inf must make the row NaN (inf - inf), which `merge` never computes.
            let total =
                V::select(max.eq(max.constant(f64::INFINITY)), max.constant(f64::NAN), total);
            [max, total, eval_binary::<DivideOrZero, V>(sum, total)]
        }
    }
}

/// Extends `parts` to length `N` by repeating its last element.
fn pad_parts<V: Copy, const N: usize>(parts: &[V]) -> [V; N] {
    std::array::from_fn(|part| parts[part.min(parts.len() - 1)])
}

fn eval_binary<F: Formula, V: Lanes>(x: V, y: V) -> V {
    F::eval(&Loaded { values: pad_parts(&[x, y]), parameter: x })
}
