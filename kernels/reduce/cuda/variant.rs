//! CUDA codegen: the parameters that a kernel's source depends on, and its assembly from templates.

use kernels_spec::{Family, Field, Format, Key, Nan, Reduction};

use super::accumulator::{emit_arg_extremum, emit_float_states};
use super::scan::ExpandKernel;
use crate::cuda::{Indexer, Source, Templates, Variant};
use crate::float_env::RangeErrors;
use crate::ops::accumulators::sum::choose_sum_exponent;
use crate::ops::accumulators::variance::choose_variance_exponent;
use crate::ops::reducers::built_in::{Max, Min, Prod, Sum};
use crate::ops::reducers::{Combiner, Extremum};
use crate::reduce::Reduce;
use crate::reduce::config::{Config, get_fallback_triggers};
use crate::reduce::cpu::loops::combine::{And, Combine, IgnoreNan, Or, Xnor, Xor};
use crate::reduce::reduction::Kind;
use crate::simd::{Symbol, TracedFormula, scale_by_exponent};
use crate::{DType, Error, Result};

pub(super) const BLOCK_SIZE: usize = 256;

/// A built-in or a custom reducer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reducer {
    BuiltIn(Reduction),
    Custom(Combiner),
}

/// A reduction's reducer and dtypes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AccumulatorSpec {
    reducer: Reducer,
    dtype: DType,
    compute: DType,
    out: DType,
    nan: Nan,
    /// Whether sums or squares of its values can leave the range that they are computed in.
    is_scaled: bool,
}

/// Selects the header in `accumulators/`, and holds the definitions that it needs.
enum AccumulatorKind {
    /// The binary operation, and its identity.
    Monoid(TracedFormula, f64),
    Sum,
    Mean,
    Variance,
    Product,
    MinMax([Combiner; 2]),
    /// Emits the selection rule.
    ArgExtremum(fn(Source) -> Source),
    First,
}

impl AccumulatorSpec {
    pub fn new(config: &Config) -> Self {
        let reducer = match config.reduce.kind {
            Kind::BuiltIn(reduction) => Reducer::BuiltIn(reduction),
            Kind::Custom(custom) => Reducer::Custom(custom.combiner),
        };
        Self::with_types(reducer, [config.dtype, config.compute, config.out], config.nan)
    }

    fn with_types(reducer: Reducer, [dtype, compute, out]: [DType; 3], nan: Nan) -> Self {
        let mut accumulator = Self { reducer, dtype, compute, out, nan, is_scaled: false };
        if let Reducer::BuiltIn(reduction) = reducer
            && !matches!(accumulator.accumulator_kind(), AccumulatorKind::Product)
        {
            let triggers =
                get_fallback_triggers(reduction, [dtype, compute, accumulator.value_dtype()]);
            accumulator.is_scaled = triggers != RangeErrors::NONE;
        }
        accumulator
    }

    fn accumulator_kind(&self) -> AccumulatorKind {
        use Reduction as R;
        macro_rules! bitwise {
            ($operation:ty) => {
                AccumulatorKind::Monoid(
                    <$operation>::EXPRESSION,
                    <$operation as Combine<u32>>::IDENTITY,
                )
            };
        }
        let monoid =
            |combiner: Combiner| AccumulatorKind::Monoid(combiner.expression, combiner.identity);
        let reduction = match self.reducer {
            Reducer::BuiltIn(reduction) => reduction,
            Reducer::Custom(combiner) => return monoid(combiner),
        };
        match (reduction, self.compute) {
            (R::Bor, _) | (R::Sum | R::Plus | R::Max | R::Lor, DType::Bool) => bitwise!(Or),
            (R::Band, _) | (R::Prod | R::Times | R::Min | R::Land, DType::Bool) => bitwise!(And),
            (R::Bxor | R::Lxor, _) => bitwise!(Xor),
            (R::Bxnor | R::Lxnor, _) => bitwise!(Xnor),
            (R::Sum | R::Plus, compute) if compute.is_float() => AccumulatorKind::Sum,
            (R::Sum | R::Plus | R::Lor, _) => monoid(Combiner::of::<Sum>()),
            (R::Prod | R::Times, compute) if compute.is_float() || compute.is_complex() => {
                AccumulatorKind::Product
            }
            (R::Prod | R::Times | R::Land, _) => monoid(Combiner::of::<Prod>()),
            (R::Min, _) => monoid(self.get_extremum_combiner::<Min>()),
            (R::Max, _) => monoid(self.get_extremum_combiner::<Max>()),
            (R::Minmax, _) => AccumulatorKind::MinMax([
                self.get_extremum_combiner::<Min>(),
                self.get_extremum_combiner::<Max>(),
            ]),
            (R::Idxmin, _) => AccumulatorKind::ArgExtremum(emit_arg_extremum::<Min>),
            (R::Idxmax, _) => AccumulatorKind::ArgExtremum(emit_arg_extremum::<Max>),
            (R::Mean, _) => AccumulatorKind::Mean,
            (R::Var | R::Stddev, _) => AccumulatorKind::Variance,
            (R::Any, _) => AccumulatorKind::First,
        }
    }

    fn get_extremum_combiner<R: Extremum>(&self) -> Combiner {
        if self.nan == Nan::Skip { Combiner::of::<IgnoreNan<R>>() } else { Combiner::of::<R>() }
    }

    /// The dtype of values in registers. As on the CPU, a custom reducer uses 64-bit integers.
    fn value_dtype(&self) -> DType {
        use DType::*;
        match (self.reducer, self.compute) {
            (Reducer::BuiltIn(Reduction::Any), compute) => compute,
            (_, F16 | Bf16 | F32) => F32,
            (_, F64) => F64,
            (_, C64 | C128) => C128,
            (Reducer::BuiltIn(_), I8 | I16 | I32) => I32,
            (Reducer::BuiltIn(_), Bool | U8 | U16 | U32) => U32,
            (_, compute) if compute.is_signed() => I64,
            _ => U64,
        }
    }

    /// The size of `Accumulator`, which the kernel checks with a `static_assert`.
    pub fn accumulator_bytes(&self) -> usize {
        let value = self.value_dtype().size();
        let unscaled = match self.accumulator_kind() {
            AccumulatorKind::Monoid(..) => value,
            AccumulatorKind::Sum | AccumulatorKind::MinMax(_) => 2 * value,
            AccumulatorKind::Mean => 8 + 2 * value,
            AccumulatorKind::Variance => 16 + 2 * value,
            AccumulatorKind::Product
            | AccumulatorKind::ArgExtremum(..)
            | AccumulatorKind::First => 8 + value.max(8),
        };
        unscaled + 8 * usize::from(self.is_scaled)
    }

    /// The elements in one load, and the loads that a thread has in flight.
    pub fn tile_shape(&self, template: KernelTemplate) -> [usize; 2] {
        let width = 16 / self.dtype.size();
        match template {
            // Each element of a load has its own accumulator, and they must all stay in registers.
            KernelTemplate::Outer => {
                [width.min(if self.accumulator_bytes() <= 8 { 8 } else { 4 }), 8]
            }
            _ => [width, 4.min(32 / width)],
        }
    }

    fn emit_accumulator(&self, source: Source) -> Source {
        let source = source
            .trace("template <class V> DEVICE V scale_by_exponent(V x, V power)", || {
                scale_by_exponent::<Symbol>(Symbol::new("x"), Symbol::new("power"))
            })
            .text(include_str!("accumulators/scaling.cuh"));
        if !self.is_scaled {
            return self.emit_unscaled_accumulator(source);
        }
        let is_variance = matches!(self.accumulator_kind(), AccumulatorKind::Variance);
        let choose_exponent: fn(Symbol, DType) -> Symbol =
            if is_variance { choose_variance_exponent } else { choose_sum_exponent };
        self.emit_unscaled_accumulator(source.text("namespace unscaled {"))
            .trace("template <class V> DEVICE V choose_exponent(V magnitude)", || {
                choose_exponent(Symbol::new("magnitude"), self.value_dtype())
            })
            .text("}")
            .constant("IS_VARIANCE", is_variance)
            .text(include_str!("accumulators/scaled.cuh"))
    }

    fn emit_unscaled_accumulator(&self, source: Source) -> Source {
        let dtype = self.value_dtype();
        match self.accumulator_kind() {
            AccumulatorKind::Monoid(combine, identity) => source
                .real("IDENTITY", identity)
                .formula("combine", combine)
                .text(include_str!("accumulators/monoid.cuh")),
            AccumulatorKind::Sum => {
                emit_float_states(source, dtype, false).text(include_str!("accumulators/sum.cuh"))
            }
            AccumulatorKind::Mean => {
                emit_float_states(source, dtype, false).text(include_str!("accumulators/mean.cuh"))
            }
            AccumulatorKind::Variance => emit_float_states(source, dtype, true)
                .text(include_str!("accumulators/variance.cuh")),
            AccumulatorKind::Product => source.text(include_str!("accumulators/product.cuh")),
            AccumulatorKind::MinMax([low, high]) => source
                .real("LOW_IDENTITY", low.identity)
                .real("HIGH_IDENTITY", high.identity)
                .formula("lower", low.expression)
                .formula("higher", high.expression)
                .text(include_str!("accumulators/min_max.cuh")),
            AccumulatorKind::ArgExtremum(emit_selection) => {
                emit_selection(source).text(include_str!("accumulators/arg_extremum.cuh"))
            }
            AccumulatorKind::First => source.text(include_str!("accumulators/first.cuh")),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum KernelTemplate {
    Inner,
    Outer,
    Sparse,
    Merge,
    Scan,
}

/// The input's storage format, which decides the epilogue's handling of absent entries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Storage {
    View,
    Bitmap,
    Compressed,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub accumulator: AccumulatorSpec,
    pub template: KernelTemplate,
    pub storage: Storage,
}

impl Variant for Kernel {
    fn source(&self) -> Source {
        let Self { accumulator, template, storage } = *self;
        let (elements, dense) = (include_str!("elements.cuh"), include_str!("dense.cuh"));
        let range = include_str!("range.cuh");
        let (name, texts): (_, &[&str]) = match template {
            KernelTemplate::Inner => {
                ("reduce_inner", &[elements, range, dense, include_str!("inner.cu")])
            }
            KernelTemplate::Outer => ("reduce_outer", &[elements, dense, include_str!("outer.cu")]),
            KernelTemplate::Sparse => {
                ("reduce_sparse", &[elements, range, include_str!("sparse.cu")])
            }
            KernelTemplate::Merge => ("reduce_merge", &[include_str!("merge.cu")]),
            KernelTemplate::Scan => ("reduce_scan", &[elements, include_str!("scan.cu")]),
        };
        let ([width, depth], accumulator_kind) =
            (accumulator.tile_shape(template), accumulator.accumulator_kind());
        let source = Source::new(name)
            .dtype("T", accumulator.dtype)
            .dtype("ComputeType", accumulator.compute)
            .dtype("Value", accumulator.value_dtype())
            .dtype("Out", accumulator.out)
            .text("enum Storage { VIEW, BITMAP, COMPRESSED };")
            .constant("STORAGE", ["VIEW", "BITMAP", "COMPRESSED"][storage as usize])
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .constant("WIDTH", width)
            .constant("DEPTH", depth)
            .constant("IS_SCAN", template == KernelTemplate::Scan)
            .constant("IS_SUM", accumulator.reducer == Reducer::BuiltIn(Reduction::Sum))
            .constant("SKIPS_NAN", accumulator.nan == Nan::Skip)
            .constant(
                "TRACKS_INDICES",
                matches!(accumulator_kind, AccumulatorKind::ArgExtremum(..)),
            )
            .constant(
                "VALUES_PER_OUTPUT",
                if matches!(accumulator_kind, AccumulatorKind::MinMax(_)) { 2 } else { 1 },
            )
            .constant("ACCUMULATOR_BYTES", accumulator.accumulator_bytes())
            .text(Indexer::HEADER)
            .text(include_str!("batch.cuh"));
        texts.iter().fold(
            accumulator.emit_accumulator(source).text(include_str!("thread_group.cuh")),
            Source::text,
        )
    }
}

inventory::submit!(Templates { family: Family::Reduce, sources: emit_sources });

/// Emits the kernels of `key` for the default output dtype.
fn emit_sources(key: Key) -> Result<Vec<Source>> {
    let [dtype, compute] = [Field::Dtype, Field::Compute]
        .map(|field| DType::from_code(key.code(field)).unwrap_or(DType::F32));
    let (reducer, out) = match (Reduction::of(key), Combiner::named(key)) {
        (Some(reduction), _) => {
            let is_default = compute == reduction.default_compute(dtype);
            let out = reduction.name().parse::<Reduce>()?.result_dtype(if is_default {
                dtype
            } else {
                compute
            });
            (Reducer::BuiltIn(reduction), out)
        }
        (None, Some(combiner)) => (Reducer::Custom(combiner), compute),
        (None, None) => {
            return Err(Error::invalid("reducer", "one that this program defines", key));
        }
    };
    let nan = Nan::from_code(key.code(Field::Nan)).unwrap_or(Nan::Propagate);
    let accumulator = AccumulatorSpec::with_types(reducer, [dtype, compute, out], nan);
    let dense = [KernelTemplate::Inner, KernelTemplate::Outer, KernelTemplate::Merge];
    let is_scan = key.has(Field::Op, "scan");
    let format = Format::from_code(key.code(Field::Format)).unwrap_or(Format::Dense);
    let (storage, templates): (_, &[_]) = match format {
        Format::Dense if is_scan => (Storage::View, &[KernelTemplate::Scan]),
        _ if is_scan => (Storage::Bitmap, &[KernelTemplate::Scan]),
        Format::Dense => (Storage::View, &dense),
        Format::Bitmap => (Storage::Bitmap, &dense),
        Format::Sparse | Format::Hypersparse => {
            (Storage::Compressed, &[KernelTemplate::Sparse, KernelTemplate::Merge])
        }
    };
    let expands = is_scan && matches!(format, Format::Sparse | Format::Hypersparse);
    Ok(templates
        .iter()
        .map(|&template| Kernel { accumulator, template, storage }.source())
        .chain(expands.then(|| ExpandKernel(dtype).source()))
        .collect())
}
