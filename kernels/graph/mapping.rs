//! Mappings, which redirect the rows that a message call reads and writes.

#![forbid(unsafe_code)]

use super::operations::message::MessagePassing;
use super::program::EdgeProgram;
use super::request::Mappings;
use super::topology::{IndexArray, IndexSource, Topology};
use crate::tensor::index::IndexSlice;
use crate::{Error, Result};

/// Returns a topology with an index array for each operand and one for the result, each composed
/// with its mapping, and makes `messages` use those.
#[cold]
pub(super) fn apply_mappings(
    graph: &Topology<'_>,
    mappings: &Mappings<'_>,
    program: &EdgeProgram,
    messages: &mut MessagePassing,
) -> Result<Topology<'static>> {
    let mut mapped =
        Topology { index_type: graph.index_type, ..Topology::edges_only(graph.edge_count) };
    let mut remap = |position: usize, index_source: &mut IndexSource, argument, mapping| {
        let index_array = compose_ids(graph, *index_source, argument, mapping)?;
        *index_source =
            index_array.as_ref().map_or(IndexSource::Edge, |_| IndexSource::Array(position));
        mapped.index_arrays[position] = index_array;
        Ok::<_, Error>(())
    };
    for (index, (_, index_source)) in messages.operands.iter_mut().enumerate() {
        let input = &program.inputs[index];
        let argument = if input.name == "rhs" { "rhs_mapping" } else { "lhs_mapping" };
        remap(
            index,
            index_source,
            argument,
            mappings.inputs[index].map(|ids| (ids, input.shape[0])),
        )?;
    }
    let is_per_edge = messages.reduction.out_index_source == IndexSource::Edge;
    remap(2, &mut messages.reduction.out_index_source, "out_mapping", mappings.out)?;
    messages.reduction.out_row_count = mapped.row_count(messages.reduction.out_index_source);
    if let (true, Some(out)) =
        (is_per_edge, mapped.index_array(messages.reduction.out_index_source))
    {
        check_distinct_rows(out)?;
    }
    Ok(mapped)
}

/// The row that each edge accesses, or `None` if that is its own id.
fn compose_ids(
    graph: &Topology<'_>,
    index_source: IndexSource,
    argument: &'static str,
    mapping: Option<(IndexSlice<'_>, usize)>,
) -> Result<Option<IndexArray<'static>>> {
    let index_array = graph.index_array(index_source);
    let Some((mapping, row_count)) = mapping else {
        return index_array.map(|index_array| index_array.borrow().into_owned()).transpose();
    };
    Error::check_length(argument, graph.row_count(index_source), mapping.len())?;
    let table = IndexArray::check(argument, mapping, row_count)?;
    Ok(Some(match index_array {
        Some(index_array) => IndexArray::gather(table.ids()?, index_array.ids()?, row_count)?,
        None => table.into_owned()?,
    }))
}

fn check_distinct_rows(out: &IndexArray<'_>) -> Result<()> {
    let in_degree = out.degrees(1)?;
    let Some(row) = (0..out.row_count).find(|&row| in_degree(row) > 1) else { return Ok(()) };
    let found = format!("{} edges mapped to row {row}", in_degree(row));
    Err(Error::invalid("out_mapping", "a row of its own for each edge under reducer none", found))
}
