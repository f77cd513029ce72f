//! The invariants of an edge program that the backends' unchecked loops rely on.

use smallvec::SmallVec;

use super::array::{Argument, Location, Storage};
use super::edge_program::EdgeProgram;
use crate::graph::topology::{IndexSource, Topology};

/// Panics unless every access of `program` is inside its array, no pass writes an input, and every
/// column of every output is written once. A failure is a bug in the program's builder.
#[inline]
pub fn verify(program: &EdgeProgram, topology: &Topology<'_>) {
    let get_width = |argument: &Argument| argument.row_shape().iter().product::<usize>();
    // The output index, the first column and the width of each write.
    let mut writes = SmallVec::<(u8, usize, usize), 4>::new();
    for pass in &program.passes {
        let topology = pass.get_topology(topology);
        let mut check_access = |location: Location,
                                index_source,
                                shape: &[usize],
                                is_read: bool| {
            let (width, expected_row_count) =
                (shape.iter().product(), topology.row_count(index_source));
            let (row_count, row_width) = match location.storage {
                Storage::Input(index) => {
                    let input = &program.inputs[usize::from(index)];
                    assert!(is_read);
                    (
                        if input.is_shared { expected_row_count } else { input.row_count() },
                        get_width(input),
                    )
                }
                Storage::Output(index) => {
                    if !is_read {
                        writes.push((index, location.first_column, width));
                    }
                    let output = &program.outputs[usize::from(index)];
                    (output.row_count(), get_width(output))
                }
                Storage::Temporary(index) => {
                    let temporary = &program.temporaries[usize::from(index)];
                    (temporary.row_count, temporary.width)
                }
            };
            assert!(row_count == expected_row_count && location.first_column + width <= row_width);
        };
        for binding in &pass.bindings {
            if let Some((location, index_source)) = binding.array {
                check_access(location, index_source, &binding.shape, binding.is_input);
            }
        }
        let Some(softmax) = &pass.softmax else { continue };
        for array in softmax.normalizers.iter().chain(softmax.weighted_sum.iter().map(|sum| &sum.1))
        {
            check_access(array.location, pass.group_by, &array.shape, false);
        }
        if let Some(weights) = &softmax.weights {
            check_access(weights.location, IndexSource::Edge, &weights.shape, false);
        }
    }
    writes.sort_unstable();
    for (index, output) in program.outputs.iter().enumerate() {
        let mut ranges = writes.iter().filter(|write| usize::from(write.0) == index);
        let end = ranges.try_fold(0, |end, &(_, first_column, width)| {
            (first_column == end).then_some(end + width)
        });
        assert_eq!(end, Some(get_width(output)));
    }
}
