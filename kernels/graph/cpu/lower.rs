//! Lowers an edge program for the CPU: selects each pass's algorithm, edge order and loops.

use super::argmax_scatter::ArgmaxScatter;
use super::engine::Engine;
use super::rewrite::rewrite_pass;
use super::scatter::Scatter;
use super::step::{ReduceStep, StepKind, StepList};
use crate::graph::program::{EdgeProgram, Pass, Step, Storage, Target};
use crate::graph::topology::{DST, IndexSource, SRC, Topology};
use crate::parallel::sizes::MIN_SORTED_DOT_BYTES;

/// The narrowest operands for which a dot product gains from a sorted edge order.
const MIN_SORTED_DOT_WIDTH: usize = 32;

pub struct LoweredProgram {
    pub(super) engine: Engine,
    pub(super) passes: Vec<LoweredPass>,
}

pub(super) struct LoweredPass {
    pub source: PassSource,
    pub algorithm: Algorithm,
}

/// The pass whose bindings an [`Algorithm`] refers to.
pub(super) enum PassSource {
    /// An index into the passes of the program.
    Original(usize),
    Rewritten(Box<Pass>),
}

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub(super) enum Algorithm {
    Blocks(StepList),
    Scatter(Scatter),
    ArgmaxScatter(ArgmaxScatter),
}

impl LoweredPass {
    #[inline]
    fn has_fused_map(&self) -> bool {
        let is_fused = |kind: &StepKind| {
            matches!(kind, StepKind::Reduce(ReduceStep { fused_map: Some(_), .. }))
        };
        matches!(&self.algorithm, Algorithm::Blocks(list) if list.steps.iter().any(|step| is_fused(&step.kind)))
    }
}

impl PassSource {
    #[inline]
    pub fn get<'p>(&'p self, program: &'p EdgeProgram) -> &'p Pass {
        match self {
            Self::Original(index) => &program.passes[*index],
            Self::Rewritten(pass) => pass,
        }
    }
}

impl LoweredProgram {
    #[inline]
    pub(super) fn new(engine: Engine, program: &EdgeProgram, topology: &Topology<'_>) -> Self {
        let mut lowered = Self { engine, passes: Vec::with_capacity(2) };
        for (index, pass) in program.passes.iter().enumerate() {
            match rewrite_pass(&lowered.engine, pass.get_topology(topology), pass) {
                None => lowered.add_pass(program, topology, PassSource::Original(index)),
                Some((first, second)) => {
                    for pass in std::iter::once(first).chain(second) {
                        lowered.add_pass(program, topology, PassSource::Rewritten(pass));
                    }
                }
            }
        }
        lowered.discard_unread_results(program);
        lowered
    }

    /// Lets fused loops skip the results that no other step reads.
    #[inline]
    fn discard_unread_results(&mut self, program: &EdgeProgram) {
        let mut reads = Vec::new();
        for pass in
            self.passes.iter().filter(|_| self.passes.iter().any(LoweredPass::has_fused_map))
        {
            let pass = pass.source.get(program);
            let operands = pass.steps.iter().flat_map(|step| step.expr.operands());
            reads.extend(operands.filter_map(|&value| Some(pass.binding(value).array?.0)));
        }
        for LoweredPass { source, algorithm } in &mut self.passes {
            let Algorithm::Blocks(list) = algorithm else { continue };
            for step in &mut list.steps {
                if let StepKind::Reduce(ReduceStep {
                    fused_map: Some(fused),
                    outputs: [Some(out), ..],
                    ..
                }) = &mut step.kind
                    && let Some((location, _)) = source.get(program).binding(*out).array
                {
                    fused.stores_result = !matches!(location.storage, Storage::Temporary(_))
                        || reads.iter().filter(|&&read| read == location).count() > 1;
                }
            }
        }
    }

    /// Whether the specialization has the loops of every step.
    #[inline]
    pub(super) fn has_all_loops(&self) -> bool {
        self.passes.iter().all(|pass| match &pass.algorithm {
            Algorithm::Blocks(list) => list.steps.iter().all(|step| step.has_loops),
            Algorithm::Scatter(_) | Algorithm::ArgmaxScatter(_) => true,
        })
    }

    fn add_pass(
        &mut self,
        program: &EdgeProgram,
        call_topology: &Topology<'_>,
        source: PassSource,
    ) {
        let pass = source.get(program);
        let topology = pass.get_topology(call_topology);
        let find_scatter =
            |(index, step)| Some((index, ArgmaxScatter::new(program.dtype, topology, pass, step)?));
        if let Some((index, scatter)) = pass.steps.iter().enumerate().find_map(find_scatter) {
            let remainder = (pass.steps.len() > 1).then(|| Box::new(pass.clone()));
            self.passes.push(LoweredPass { source, algorithm: Algorithm::ArgmaxScatter(scatter) });
            if let Some(mut remainder) = remainder {
                remainder.steps.remove(index);
                self.add_pass(program, call_topology, PassSource::Rewritten(remainder));
            }
            return;
        }
        let algorithm = match Scatter::new(&self.engine, topology, pass) {
            Some(scatter) => Algorithm::Scatter(scatter),
            None => {
                let group_by = choose_edge_order(program, topology, pass);
                Algorithm::Blocks(StepList::new(&self.engine, pass, group_by))
            }
        };
        self.passes.push(LoweredPass { source, algorithm });
    }
}

/// A pass without reductions runs in edge id order, except for a dot product of large node features:
/// sorted by destination, one operand stays in cache.
#[inline]
fn choose_edge_order(program: &EdgeProgram, topology: &Topology<'_>, pass: &Pass) -> IndexSource {
    if pass.steps.iter().any(|step| matches!(step.target, Target::Reduce(_))) {
        return pass.group_by;
    }
    let [Step { expr, target }] = &pass.steps[..] else { return IndexSource::Edge };
    let out_width = pass.binding(target.first_value()).width();
    let is_large_node_operand = |operand: &_| {
        let (binding, width) = (pass.binding(*operand), pass.binding(*operand).width());
        binding.index_source().is_some_and(|index_source| {
            let bytes = topology
                .row_count(index_source)
                .saturating_mul(width)
                .saturating_mul(program.dtype.size());
            [SRC, DST].contains(&index_source)
                && width >= MIN_SORTED_DOT_WIDTH
                && width > out_width
                && bytes > MIN_SORTED_DOT_BYTES
        })
    };
    let is_unsorted = |end| topology.index_array(end).is_some_and(|ids| !ids.is_sorted());
    let is_large_dot =
        expr.formula.arity() == 2 && expr.operands().iter().all(is_large_node_operand);
    if is_large_dot && is_unsorted(SRC) && is_unsorted(DST) { DST } else { IndexSource::Edge }
}
