//! The device memory of an edge program's arrays, for one run.

use super::copies::copy_to_contiguous;
use super::program::DeviceArray;
use crate::cuda::{Buffer, RawDeviceView, Stream};
use crate::device::{AnyView, AnyViewMut};
use crate::graph::program::{Argument, Contents, EdgeProgram, ElementKind, Location, Temporary};
use crate::graph::topology::{IndexSource, Topology};
use crate::{Error, Result, parallel};

/// The rows of each input, output and temporary. It borrows the first two for `'a`, and owns the
/// rest.
pub struct DeviceArrays<'a> {
    pub program: &'a EdgeProgram,
    /// The address and the row stride in bytes, in the order of [`EdgeProgram::get_position`].
    rows: Vec<(u64, isize)>,
    buffers: Vec<Buffer>,
}

impl<'a> DeviceArrays<'a> {
    /// Orders `stream` after conflicting accesses, copies each input whose rows are not contiguous,
    /// and allocates the temporaries.
    pub fn new(
        stream: &Stream,
        program: &'a EdgeProgram,
        topology: &'a Topology<'_>,
        inputs: &'a [AnyView<'_>],
        outputs: &'a [AnyViewMut<'_>],
    ) -> Result<Self> {
        let mut arrays = Self { program, rows: Vec::new(), buffers: Vec::new() };
        for (argument, input) in program.inputs.iter().zip(inputs) {
            let view = input.on_stream(argument.name, stream)?;
            if argument.has_contiguous_rows(view) {
                arrays.push_view(argument, view);
                continue;
            }
            // SAFETY: `input` borrows the view, and `on_stream` checked its device.
            let copy =
                arrays.retain_buffer(unsafe { copy_to_contiguous(stream, argument.name, view) }?);
            arrays.push_view(
                argument,
                &RawDeviceView::row_major(copy, view.element_size, &view.shape),
            );
        }
        for (argument, output) in program.outputs.iter().zip(outputs) {
            let view = output.on_stream(argument.name, stream)?;
            argument.check_contiguous_rows(view)?;
            arrays.push_view(argument, view);
        }
        let mut next_address = arrays.retain_buffer(allocate_temporaries(stream, program)?);
        for temporary in &program.temporaries {
            let address = match temporary.contents {
                Contents::Uninit => {
                    next_address += get_padded_bytes(temporary) as u64;
                    next_address - get_padded_bytes(temporary) as u64
                }
                Contents::Zero => arrays.retain_buffer(stream.zeroed(temporary.element_size)?),
                Contents::InverseDegrees(index_source) => {
                    let index_array =
                        topology.index_array(index_source).expect("a reduction has an index array");
                    index_array.get_device_inverse_degrees(
                        stream,
                        temporary.element_size,
                        || {
                            let thread_count = parallel::get_thread_count(false);
                            let values = temporary.compute_inverse_degrees(
                                topology,
                                index_source,
                                thread_count,
                            )?;
                            stream.upload_shared(values.as_bytes())
                        },
                    )?
                }
            };
            arrays.rows.push((address, temporary.row_stride() as isize));
        }
        Ok(arrays)
    }

    pub fn get(
        &self,
        location: Location,
        index_source: IndexSource,
        shape: &[usize],
    ) -> DeviceArray {
        let (address, stride) = self.rows[self.program.get_position(location.storage)];
        let dtype = self.program.get_dtype(location.element_kind);
        // Kernels that differ only in the name of one type would be compiled twice.
        let element_kind = match location.element_kind {
            ElementKind::Computed if dtype == self.program.dtype => ElementKind::Features,
            other => other,
        };
        let address = address + (location.first_column * dtype.size()) as u64;
        DeviceArray {
            address,
            row_bytes: stride as i64,
            element_kind,
            index_source,
            shape: shape.into(),
        }
    }

    fn push_view(&mut self, argument: &Argument, view: &RawDeviceView) {
        self.rows.push((view.origin, argument.get_row_stride(view)));
    }

    fn retain_buffer(&mut self, buffer: Buffer) -> u64 {
        self.buffers.push_mut(buffer).address()
    }
}

/// The size of `temporary`, rounded up so that the next one starts on a cache line.
fn get_padded_bytes(temporary: &Temporary) -> usize {
    const CACHE_LINE_BYTES: usize = 128;
    let bytes = temporary.row_count.saturating_mul(temporary.row_stride());
    bytes.saturating_add(CACHE_LINE_BYTES - 1) & !(CACHE_LINE_BYTES - 1)
}

/// One allocation for all uninitialized temporaries.
fn allocate_temporaries(stream: &Stream, program: &EdgeProgram) -> Result<Buffer> {
    let temporaries = program
        .temporaries
        .iter()
        .filter(|temporary| matches!(temporary.contents, Contents::Uninit));
    let byte_count = temporaries.clone().map(get_padded_bytes).fold(0, usize::saturating_add);
    stream.allocate(byte_count).map_err(|error| {
        match (error, temporaries.max_by_key(|temporary| get_padded_bytes(temporary))) {
            (Error::OutOfMemory { .. }, Some(largest)) => {
                Error::OutOfMemory { shape: vec![largest.row_count, largest.width] }
            }
            (other, _) => other,
        }
    })
}
