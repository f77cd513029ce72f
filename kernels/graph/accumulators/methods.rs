//! An accumulator's methods with its type erased, for the CUDA code generator to record.

use super::accumulator::Accumulator;
use crate::simd::{Lanes, Symbol};

/// A method of [`Accumulator`], and its arguments other than the state. Counts are of edges.
#[derive(Clone, Copy)]
pub enum AccumulatorMethod<'s, V> {
    Start {
        edge: V,
    },
    /// Only a softmax reads `key`.
    Add {
        message: V,
        key: V,
        edge: V,
        count: V,
    },
    Merge {
        late: &'s [V],
        counts: [V; 2],
    },
    Average {
        count: V,
    },
    Finish {
        count: V,
        parameter: V,
    },
}

pub type MethodRecorder = fn(&[Symbol], AccumulatorMethod<'_, Symbol>) -> Vec<Symbol>;

/// Records one method of `A`, and returns the parts of the new state.
pub fn record_method<A: Accumulator>(
    state: &[Symbol],
    method: AccumulatorMethod<'_, Symbol>,
) -> Vec<Symbol> {
    let to_state = |parts: &[Symbol]| {
        let mut state = A::start(parts[0]);
        (0..A::PART_COUNT).for_each(|part| state[part] = parts[part]);
        state
    };
    let next = match method {
        AccumulatorMethod::Start { edge } => A::start(edge),
        AccumulatorMethod::Add { message, edge, count, .. } => {
            A::add(to_state(state), message, edge, count.constant(1.0) / count)
        }
        AccumulatorMethod::Merge { late, counts } => {
            A::merge(to_state(state), to_state(late), counts)
        }
        AccumulatorMethod::Average { count } => A::average(to_state(state), count),
        AccumulatorMethod::Finish { count, parameter } => {
            A::finish(to_state(state), count, parameter)
        }
    };
    (0..A::PART_COUNT).map(|part| next[part]).collect()
}
