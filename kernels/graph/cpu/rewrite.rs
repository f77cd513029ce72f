//! Rewrites of a pass into equivalent ones that suit a CPU's caches.

#![forbid(unsafe_code)]

use kernels_spec::Function;

use super::engine::Engine;
use super::fusion::is_fusable_width;
use crate::graph::formulas::{MASKED_SHIFT, MINUS, MULTIPLY};
use crate::graph::program::{Binding, Expr, Pass, Softmax, Target};
use crate::graph::reduction::{MAX, SUM};
use crate::graph::topology::{IndexArray, IndexSource, Topology};
use crate::ops::functions::get_blocks;
use crate::simd::CACHE_LINE_BYTES;

/// One pass or two.
type Passes = (Box<Pass>, Option<Box<Pass>>);

/// The passes that replace `pass`, or `None` to keep it. They have no softmax step.
#[inline]
pub fn rewrite_pass(engine: &Engine, topology: &Topology<'_>, pass: &Pass) -> Option<Passes> {
    // Narrow rows that are written out of edge id order cause false sharing.
    let should_write_separately = |width: usize| {
        width.saturating_mul(engine.dtype().size()) < CACHE_LINE_BYTES / 4
            && !topology.index_array(pass.group_by).is_none_or(IndexArray::is_sorted)
    };
    match &pass.softmax {
        Some(softmax) => Some(expand_softmax(engine, pass, softmax, &should_write_separately)),
        None if pass.steps.len() > 1 => split_last_write(pass, &should_write_separately),
        None => None,
    }
}

/// Expands a softmax into a step each for the maximum, the exponentials, their sum and the weights.
/// They run while a row's edges are in cache.
fn expand_softmax(
    engine: &Engine,
    source: &Pass,
    softmax: &Softmax,
    should_write_separately: &dyn Fn(usize) -> bool,
) -> Passes {
    let mut pass = Box::new(source.copy_steps(source.steps.len(), 8));
    let (group_by, [max, sum]) = (pass.group_by, &softmax.normalizers);
    let [exp, divide] = Softmax::get_formulas(softmax.is_masked);
    let logits_array = source.binding(softmax.logits).to_array();
    let width = source.binding(softmax.logits).width();
    let is_fused = is_fusable_width(engine, width);
    // Two steps read the logits, so rows smaller than a cache line are gathered only once.
    let logits = match logits_array.is_some()
        && !is_fused
        && width.saturating_mul(engine.dtype().size()) < CACHE_LINE_BYTES
    {
        true => pass.compute(Expr::identity(softmax.logits)),
        false => softmax.logits,
    };
    pass.reduce(Expr::identity(logits), &MAX, &[Some(max)]);
    let operands = [logits, pass.read(max, group_by)];
    // In a loop over rows, short rows would wait for the latency of the exponential and waste lanes.
    // As a step of its own it runs on the whole block.
    let exponential = match is_fused {
        true => {
            let shift = if softmax.is_masked { &MASKED_SHIFT } else { &MINUS };
            let exponent = pass.compute(Expr::new(shift, &operands));
            pass.compute(Expr::new(get_blocks(Function::Exp), &[exponent]))
        }
        false => pass.compute(Expr::new(exp, &operands)),
    };
    pass.reduce(Expr::identity(exponential), &SUM, &[Some(sum)]);
    let weight = Expr::new(divide, &[exponential, pass.read(sum, group_by)]);

    match (softmax, logits_array) {
        // The fused loop adds in its own order, so only it gives the sums that a forward call saves.
        (Softmax { weights: None, weighted_sum: None, .. }, _) if is_fused => {
            pass.compute(weight);
        }
        (Softmax { weights: None, weighted_sum: None, .. }, _) => {}
        (
            Softmax { weights: Some(out), weighted_sum: None, multiplier: None, .. },
            Some(logits),
        ) => {
            if should_write_separately(width) {
                let mut by_edge = Pass::new(IndexSource::Edge);
                let logits = by_edge.read(&logits, IndexSource::Edge);
                let weight =
                    by_edge.normalize(logits, &softmax.normalizers, group_by, softmax.is_masked);
                by_edge.write(weight, out);
                return (pass, Some(by_edge.into()));
            }
            pass.write(weight, out);
        }
        (Softmax { weights, weighted_sum, multiplier, .. }, _) => {
            let weight = pass.compute(weight);
            let weight = pass.multiply(weight, *multiplier);
            if let Some(out) = weights {
                pass.write(Expr::identity(weight), out);
            }
            if let Some((values, out)) = weighted_sum {
                pass.accumulate(Expr::new(&MULTIPLY, &[*values, weight]), out, group_by);
            }
        }
    }
    (pass, None)
}

/// Moves the last step to a pass in edge id order, if it writes narrow rows and reads only arrays of
/// their width.
fn split_last_write(
    pass: &Pass,
    should_write_separately: &dyn Fn(usize) -> bool,
) -> Option<Passes> {
    let last = pass.steps.last()?;
    let Target::Write(out) = last.target else { return None };
    let width = pass.binding(out).width();
    let is_narrow_array = |binding: &Binding| {
        binding.width() == width
            && binding
                .index_source()
                .is_some_and(|source| [IndexSource::Edge, pass.group_by].contains(&source))
    };
    let mut operands = last.expr.operands().iter().map(|&operand| pass.binding(operand));
    if !should_write_separately(width) || !operands.all(is_narrow_array) {
        return None;
    }
    let mut by_edge = Box::new(pass.copy_steps(0, 0));
    by_edge.group_by = IndexSource::Edge;
    by_edge.steps.push(last.clone());
    Some((pass.copy_steps(pass.steps.len() - 1, 0).into(), Some(by_edge)))
}
