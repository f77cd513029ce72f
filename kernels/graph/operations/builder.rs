//! The interface of an operation's edge programs, and the checks and passes that they share.

use kernels_spec::{IndexType, Selector};

use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass};
use crate::graph::topology::{CowIds, DST, IndexArray, IndexSource, SRC, Topology};
use crate::tensor::strided::PerAxis;
use crate::{Error, Result, Tensor};

/// An operation whose inputs are validated. It appends its passes to a program.
pub trait ProgramBuilder {
    /// The shape of the result, with its axis of rows.
    fn result_shape(&self) -> PerAxis;

    /// What the forward call can save so that the backward call need not recompute it.
    fn describe_state(&self) -> Option<Argument> {
        None
    }

    /// What the backward call takes as its `state`.
    fn describe_saved_input(&self) -> Option<Argument> {
        self.describe_state()
    }

    /// Writes `out` and, if it is given, the [state](Self::describe_state).
    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        state: Option<Array>,
    ) -> Result<()>;

    /// Writes the `gradients` that are `Some`. There is an entry for each input, and one is `Some`.
    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        state: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()>;
}

/// `[row_count, ..features]`
#[inline]
pub fn prepend_rows(row_count: usize, features: &[usize]) -> PerAxis {
    let mut shape = PerAxis::inline([row_count]);
    features.iter().for_each(|&len| shape.push(len));
    shape
}

#[inline]
pub fn get_index_source(selector: Selector) -> IndexSource {
    match selector {
        Selector::Src => SRC,
        Selector::Dst => DST,
        // The one row of a shared operand has stride 0.
        Selector::Edge | Selector::Shared => IndexSource::Edge,
    }
}

/// Checks that `input` has a row for each id of `selector`.
#[inline]
pub fn check_row_count(
    input: &Argument,
    topology: &Topology<'_>,
    selector: Selector,
) -> Result<()> {
    let expected = topology.row_count(get_index_source(selector));
    if selector != Selector::Shared && input.shape[0] == expected {
        return Ok(());
    }
    let row_name = match selector {
        _ if topology.is_segments() => "row of the segments",
        Selector::Src => "source node",
        Selector::Dst => "destination node",
        Selector::Edge => "edge",
        Selector::Shared => return Err(Error::invalid("selector", "src, dst or edge", selector)),
    };
    Err(Error::shape(input.name, format!("{expected} rows, one per {row_name}"), &input.shape))
}

/// Adds the pass that writes the sum of the `row_count` rows of `array`, as one segment, to `sum`.
pub fn add_row_sum(
    program: &mut EdgeProgram,
    array: &Array,
    row_count: usize,
    sum: &Array,
) -> Result<()> {
    let offsets = Tensor::from_fn(&[2], |end| (end * row_count) as u32)?;
    let segment = IndexArray::from_offsets(CowIds::Owned(offsets.into()));
    let topology = Topology::grouped(row_count, IndexType::I32, segment);
    let pass = program.add_pass(Pass::with_topology(topology, DST));
    let row = pass.read(array, IndexSource::Edge);
    pass.accumulate(Expr::identity(row), sum, DST);
    Ok(())
}
