//! Traces the arithmetic of `ops::accumulators` into the C++ functions that the headers in
//! `accumulators/` call.

use crate::DType;
use crate::cuda::Source;
use crate::ops::accumulators::argmax::{replaces, replaces_earlier};
use crate::ops::accumulators::sum::PreciseSum;
use crate::ops::accumulators::variance::{Moments, correct_deviations};
use crate::ops::reducers::Extremum;
use crate::simd::{Symbol, format_list};

/// Emits the identity and the selection rule of an argmin or argmax.
pub(super) fn emit_arg_extremum<R: Extremum>(source: Source) -> Source {
    let template = "template <class V> DEVICE bool";
    let read_operands = || ["next", "best"].map(Symbol::new);
    source
        .real("IDENTITY", R::IDENTITY)
        .trace(&format!("{template} replaces_earlier(V next, V best)"), || {
            let [next, best] = read_operands();
            replaces_earlier::<R, Symbol>(next, best)
        })
        .trace(&format!("{template} replaces(V next, V best, bool has_lower_index)"), || {
            let [next, best] = read_operands();
            replaces::<R, Symbol>(next, best, Symbol::new("has_lower_index"))
        })
}

/// Emits `Precise`, the sum of values of `dtype` in f64 parts, and `Moments` if `has_moments`.
pub(super) fn emit_float_states(source: Source, dtype: DType, has_moments: bool) -> Source {
    match dtype {
        DType::F32 => emit_states::<Symbol, 1>(source, has_moments),
        _ => emit_states::<[Symbol; 2], 2>(source, has_moments),
    }
}

/// `P` has `N` parts.
fn emit_states<P: PreciseSum<Symbol>, const N: usize>(source: Source, has_moments: bool) -> Source {
    let read = |name: &str| P::from_parts(|index| Symbol::new(format!("{name}.parts[{index}]")));
    let write =
        |sum: P| format!("{{{{{}}}}}", format_list((0..N).map(|index| sum.get_part(index))));
    let source = source
        .text(format!("using V = f64;\nstruct Precise {{ V parts[{N}]; }};"))
        .trace("DEVICE Precise merge(Precise a, Precise b)", || write(read("a").merge(read("b"))))
        .trace("DEVICE V round_sum(Precise sum)", || read("sum").round_sum())
        .trace("DEVICE Precise scale(Precise sum, V power)", || {
            write(read("sum").scale_parts(Symbol::new("power")))
        });
    if !has_moments {
        return source;
    }

    let read = |name: &str| Moments::<Symbol, P> {
        count: Symbol::new(format!("{name}.count")),
        mean: read(&format!("{name}.mean")),
        squared_deviations: Symbol::new(format!("{name}.squared_deviations")),
    };
    let write = |Moments::<Symbol, P> { count, mean, squared_deviations }| {
        format!("{{{count}, {}, {squared_deviations}}}", write(mean))
    };
    source
        .text("struct Moments { V count; Precise mean; V squared_deviations; };")
        .function("correct_deviations", &[3], &|x| correct_deviations([x[0], x[1]], x[2]).into())
        .trace("DEVICE Moments repeat_value(V value, V count)", || {
            write(Moments::repeat(Symbol::new("value"), Symbol::new("count")))
        })
        .trace("DEVICE Moments from_block(V count, V center, V error, V squares)", || {
            write(Moments::from_block(["count", "center", "error", "squares"].map(Symbol::new)))
        })
        .trace("DEVICE Moments merge(Moments a, Moments b)", || write(read("a").merge(read("b"))))
        .trace("DEVICE Moments scale(Moments moments, V power)", || {
            write(read("moments").scale_values(Symbol::new("power")))
        })
        .trace("DEVICE V get_variance(Moments moments, V ddof)", || {
            read("moments").get_variance(Symbol::new("ddof"))
        })
}
