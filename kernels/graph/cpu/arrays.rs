//! The host memory of an edge program's arrays, for one run.

use smallvec::SmallVec;

use super::engine::Engine;
use super::gather::{find_sparse_index_array, gather_rows, is_read_through, replace_index_arrays};
use super::loops::RowView;
use crate::device::{AnyView, AnyViewMut};
use crate::graph::program::{Argument, Binding, Contents, EdgeProgram, ElementKind, Pass, Storage};
use crate::graph::topology::{IndexSource, Topology};
use crate::parallel::sizes::{LLC_BYTES, MIN_GATHER_PREFETCH_BYTES, MIN_NON_TEMPORAL_BYTES};
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{Dyn, Error, Result, Tensor};

/// The rows of each input, output and temporary. It borrows the first two for `'a`, and owns the
/// rest.
pub struct HostArrays<'a> {
    program: &'a EdgeProgram,
    /// In the order of [`EdgeProgram::get_position`].
    rows: SmallVec<RowView, 4>,
    scratch: Vec<Scratch>,
    tensors: Vec<Tensor<Dyn>>,
    /// Replaces the call's topology if some inputs were gathered to a row for each edge.
    pub topology: Option<Box<Topology<'a>>>,
}

impl<'a> HostArrays<'a> {
    /// Copies each input whose rows are not contiguous, and allocates the temporaries.
    #[inline]
    pub fn new(
        engine: &Engine,
        program: &'a EdgeProgram,
        topology: &'a Topology<'_>,
        inputs: &'a [AnyView<'_>],
        outputs: &'a [AnyViewMut<'_>],
    ) -> Result<Self> {
        let (scratch, tensors) = (Vec::new(), Vec::new());
        let mut arrays = Self { program, rows: SmallVec::new(), scratch, tensors, topology: None };
        arrays.rows.reserve_exact(inputs.len() + outputs.len() + program.temporaries.len());
        let mut has_strided_input = false;
        for (argument, input) in program.inputs.iter().zip(inputs) {
            let view = input.on_host(argument.name)?;
            has_strided_input |= !argument.has_contiguous_rows(view);
            arrays.push_view(argument, view);
        }
        if has_strided_input {
            arrays.pack_inputs(engine, topology, inputs)?;
        }
        for (argument, output) in program.outputs.iter().zip(outputs) {
            let view = output.on_host(argument.name)?;
            argument.check_contiguous_rows(view)?;
            arrays.push_view(argument, view);
        }
        for temporary in &program.temporaries {
            let (shape, stride) = ([temporary.row_count, temporary.width], temporary.row_stride());
            let base = match temporary.contents {
                Contents::Uninit => arrays.allocate(temporary.row_count, stride, &shape)?,
                Contents::Zero => {
                    arrays.retain_tensor(Tensor::zeroed(program.compute.dtype(), &[1])?)
                }
                Contents::InverseDegrees(index_source) => {
                    arrays.retain_tensor(temporary.compute_inverse_degrees(
                        topology,
                        index_source,
                        engine.thread_count(),
                    )?)
                }
            };
            arrays.push_rows(base, stride as isize, temporary.element_size);
        }
        Ok(arrays)
    }

    /// Replaces each input whose rows are not contiguous with a copy, of all rows or of those of the edges.
    #[cold]
    fn pack_inputs(
        &mut self,
        engine: &Engine,
        topology: &'a Topology<'_>,
        inputs: &[AnyView<'_>],
    ) -> Result<()> {
        let (program, mut gathered_sources) = (self.program, Vec::new());
        let views =
            program.inputs.iter().zip(inputs).map(|(argument, input)| input.on_host(argument.name));
        let views = views.collect::<Result<Vec<_>>>()?;
        for (index, (argument, view)) in program.inputs.iter().zip(&views).enumerate() {
            if !argument.has_contiguous_rows(view)
                && let Some(array_index) = find_sparse_index_array(program, topology, index)
            {
                gathered_sources.push(array_index);
            }
        }
        for (index, (argument, view)) in program.inputs.iter().zip(views).enumerate() {
            let mut sources = gathered_sources.iter().copied().map(IndexSource::Array);
            let source = sources
                .find(|&source| is_read_through(program, Storage::Input(index as u8), source));
            let (width, element_size) = (argument.row_shape().iter().product(), view.element_size);
            if let Some(index_array) = source.and_then(|source| topology.index_array(source)) {
                let copy = self.allocate(topology.edge_count, width * element_size, &view.shape)?;
                self.rows[index] = RowView::contiguous(copy, width, element_size);
                // SAFETY: `verify` checked that the view has the rows of `index_array`, and `copy` has a
                // row for each edge.
                unsafe {
                    gather_rows(engine, argument, view, index_array.ids()?, self.rows[index])
                }?;
            } else if !argument.has_contiguous_rows(view) {
                let copy = self.allocate(view.len(), element_size, &view.shape)?;
                // SAFETY: `inputs` borrows the view, and `copy` was allocated for its elements.
                unsafe { view.copy_to(copy) };
                let row_width = if argument.is_shared { 0 } else { width };
                self.rows[index] = RowView::contiguous(copy, row_width, element_size);
            }
        }
        if !gathered_sources.is_empty() {
            self.topology = Some(replace_index_arrays(topology, &gathered_sources)?.into());
        }
        Ok(())
    }

    /// The rows of `binding`. Those of an intermediate value have a null base.
    #[inline]
    pub fn get_rows(&self, binding: &Binding) -> RowView {
        let Some((location, _)) = binding.array else { return RowView::NONE };
        let rows = self.rows[self.program.get_position(location.storage)];
        RowView {
            is_argmax: location.element_kind == ElementKind::Argmax,
            ..rows.skip_columns(location.first_column)
        }
    }

    /// The rows of each binding of `pass`, marked for prefetching or non-temporal stores if they are
    /// large. Inputs use the DRAM prefetch distance if together they exceed the LLC.
    #[inline]
    pub fn get_pass_rows(&self, pass: &Pass, topology: &Topology<'_>) -> SmallVec<RowView, 4> {
        let (mut pass_rows, mut input_bytes) =
            (SmallVec::<RowView, 4>::with_capacity(pass.bindings.len()), 0usize);
        for binding in &pass.bindings {
            let rows = self.get_rows(binding);
            let row_count = binding.index_source().map_or(0, |source| topology.row_count(source));
            let bytes = row_count.saturating_mul(rows.stride.unsigned_abs());
            let is_large = bytes
                > if binding.is_input { MIN_GATHER_PREFETCH_BYTES } else { MIN_NON_TEMPORAL_BYTES };
            input_bytes = input_bytes.saturating_add(if binding.is_input { bytes } else { 0 });
            pass_rows.push(RowView { exceeds_l2: is_large, exceeds_llc: is_large, ..rows });
        }
        for (rows, binding) in pass_rows.iter_mut().zip(&pass.bindings) {
            rows.exceeds_llc &= !binding.is_input || input_bytes > LLC_BYTES;
        }
        pass_rows
    }

    #[inline]
    fn push_view(&mut self, argument: &Argument, view: &RawView) {
        self.push_rows(view.origin, argument.get_row_stride(view), view.element_size);
    }

    #[inline]
    fn push_rows(&mut self, base: *mut u8, stride: isize, element_size: usize) {
        self.rows.push(RowView { stride, ..RowView::contiguous(base, 0, element_size) });
    }

    fn allocate(&mut self, count: usize, item_size: usize, shape: &[usize]) -> Result<*mut u8> {
        let memory = Scratch::new(count, item_size)
            .map_err(|_| Error::OutOfMemory { shape: shape.into() })?;
        Ok(self.scratch.push_mut(memory).start())
    }

    fn retain_tensor(&mut self, tensor: Tensor<Dyn>) -> *mut u8 {
        self.tensors.push_mut(tensor).data_ptr()
    }
}
