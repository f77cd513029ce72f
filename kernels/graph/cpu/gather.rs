//! Gathers the rows that few edges read from a large input whose features are not row-major, in place of
//! a copy of all its rows.

use super::engine::Engine;
use super::loops::{Inputs, RowView};
use crate::Result;
use crate::graph::program::{Argument, Binding, EdgeProgram, Storage};
use crate::graph::topology::{BlockSize, Ids, IndexArray, IndexSource, Topology};
use crate::tensor::strided::RawView;

/// Gathering a strided row costs about as much as copying this many.
const MIN_ROWS_PER_EDGE: usize = 8;

/// The index array that selects the rows of input `input_index`, if it has many rows for each edge and
/// [`replace_index_arrays`] applies to it.
#[cold]
pub fn find_sparse_index_array(
    program: &EdgeProgram,
    topology: &Topology<'_>,
    input_index: usize,
) -> Option<usize> {
    let is_eligible = |&array_index: &usize| {
        let source = IndexSource::Array(array_index);
        topology.index_array(source).is_some()
            && topology.edge_count < topology.row_count(source) / MIN_ROWS_PER_EDGE
            && is_read_through(program, Storage::Input(input_index as u8), source)
            && program.passes.iter().all(|pass| {
                let mut storages = (pass.bindings.iter())
                    .filter(|binding| binding.index_source() == Some(source))
                    .filter_map(get_storage);
                pass.group_by != source
                    && storages.all(|storage| {
                        matches!(storage, Storage::Input(_))
                            && is_read_through(program, storage, source)
                    })
            })
    };
    (0..topology.index_arrays.len()).find(is_eligible)
}

fn get_storage(binding: &Binding) -> Option<Storage> {
    binding.array.map(|(location, _)| location.storage)
}

/// Whether `program` reads `storage`, and only through `source` of the call's topology.
pub fn is_read_through(program: &EdgeProgram, storage: Storage, source: IndexSource) -> bool {
    let reads = program.passes.iter().flat_map(|pass| {
        let bindings =
            pass.bindings.iter().filter(move |binding| get_storage(binding) == Some(storage));
        bindings
            .map(move |binding| pass.topology.is_none() && binding.index_source() == Some(source))
    });
    reads.reduce(|all, is_through_source| all && is_through_source) == Some(true)
}

/// `topology` with the edge ids in place of some index arrays, and with caches of its own.
pub fn replace_index_arrays<'a>(
    topology: &'a Topology<'_>,
    array_indices: &[usize],
) -> Result<Topology<'a>> {
    let mut index_arrays =
        topology.index_arrays.each_ref().map(|array| array.as_ref().map(IndexArray::borrow));
    for &array_index in array_indices {
        index_arrays[array_index] = Some(IndexArray::identity(topology.edge_count)?);
    }
    Ok(Topology { edge_count: topology.edge_count, index_type: topology.index_type, index_arrays })
}

/// Copies row `ids[edge]` of `view` to row `edge` of `output`, for each edge.
///
/// # Safety
/// `view` must be the readable input for `argument`, and have the rows that `ids` lists. `output` must
/// have a row of the same width and element size for each of `ids`.
pub unsafe fn gather_rows(
    engine: &Engine,
    argument: &Argument,
    view: &RawView,
    ids: Ids<'_>,
    output: RowView,
) -> Result<()> {
    let (ids, row_shape) = (ids.to_tensor()?, argument.row_shape());
    let rows = RowView::contiguous(view.origin, 0, view.element_size);
    let rows = RowView { stride: argument.get_row_stride(view), ..rows };
    for (block, ids) in ids.chunks(BlockSize::Large.get()).enumerate() {
        let output = output.skip_rows(block * BlockSize::Large.get());
        for column in 0..row_shape.iter().product() {
            let (mut offset, mut remainder) = (0, column);
            for (&len, &stride) in row_shape.iter().rev().zip(view.strides.iter().rev()) {
                (offset, remainder) =
                    (offset + (remainder % len) as isize * stride, remainder / len);
            }
            let base = view.origin.wrapping_offset(offset * view.element_size as isize);
            let source = RowView { base, ids: ids.as_ptr(), ..rows };
            // SAFETY: the caller guarantees these rows, and `offset` is that of an element of a row.
            unsafe {
                engine.copy(&Inputs::new(ids.len(), 1), source, output.skip_columns(column), 1, 1)
            };
        }
    }
    Ok(())
}
