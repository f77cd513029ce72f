//! Copy kernels: strided to contiguous, and argmax ids from `u32` to `i64`.

use super::codegen::{MAX_AXES, THREADS_PER_BLOCK};
use crate::cuda::{Buffer, Grid, RawDeviceView, Source, Stream, Tensor, Variant};
use crate::graph::reduction::NO_ARGMAX;
use crate::{DType, Dyn, Error, Result};

fn make_grid(len: usize) -> Grid {
    Grid::new(len.div_ceil(THREADS_PER_BLOCK), THREADS_PER_BLOCK as u32)
}

/// The field is the element size in bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ContiguousCopyKernel(usize);

impl Variant for ContiguousCopyKernel {
    fn source(&self) -> Source {
        Source::new("graph_copy_contiguous")
            .text(format!("using T = u{};", 8 * self.0))
            .constant("THREADS_PER_BLOCK", THREADS_PER_BLOCK)
            .constant("MAX_AXES", MAX_AXES)
            .text(include_str!("copy_contiguous.cu"))
    }
}

/// Copies `view` to a new contiguous buffer.
///
/// # Safety
/// `view` must refer to memory on the stream's device that `stream` may read.
pub unsafe fn copy_to_contiguous(
    stream: &Stream,
    argument: &'static str,
    view: &RawDeviceView,
) -> Result<Buffer> {
    #[derive(Default)]
    #[repr(C)]
    struct Args {
        source: u64,
        destination: u64,
        len: usize,
        rank: usize,
        lens: [usize; MAX_AXES],
        strides: [isize; MAX_AXES],
    }

    let (len, rank) = (view.len(), view.shape.len());
    if rank > MAX_AXES {
        let expected = format!("row-major features, or at most {MAX_AXES} axes");
        return Err(Error::invalid(argument, expected, format!("strides {:?}", view.strides)));
    }
    let out_of_memory = || Error::OutOfMemory { shape: view.shape.to_vec() };
    let copy = stream.allocate(len.checked_mul(view.element_size).ok_or_else(out_of_memory)?)?;
    let mut args =
        Args { source: view.origin, destination: copy.address(), len, rank, ..Args::default() };
    for (axis, (&len, &stride)) in view.shape.iter().zip(&view.strides).rev().enumerate() {
        (args.lens[axis], args.strides[axis]) = (len, stride);
    }
    // SAFETY: the caller guarantees that `view` is readable on `stream`, `copy` has `len` elements,
    // and `Args` mirrors the kernel's struct.
    unsafe { stream.launch(&ContiguousCopyKernel(view.element_size), make_grid(len), &args) }?;
    Ok(copy)
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct WidenArgmaxKernel;

impl Variant for WidenArgmaxKernel {
    fn source(&self) -> Source {
        Source::new("graph_widen_argmax")
            .constant("THREADS_PER_BLOCK", THREADS_PER_BLOCK)
            .constant("NO_ARGMAX", NO_ARGMAX)
            .text(include_str!("widen_argmax.cu"))
    }
}

/// Converts `u32` argmax edge ids to their public form: `i64`, with -1 for `NO_ARGMAX`.
pub fn widen_argmax(argmax: &Tensor<Dyn>) -> Result<Tensor<i64>> {
    let stream = argmax.stream();
    let source = stream.read("winners", &argmax.view())?.origin;
    let edge_ids = Tensor::allocate_uninit(stream, DType::I64, argmax.shape())?;
    // SAFETY: both tensors have the same length, and the kernel's `Args` is three 64-bit fields.
    unsafe {
        stream.launch(
            &WidenArgmaxKernel,
            make_grid(edge_ids.len()),
            &[source, edge_ids.address(), edge_ids.len() as u64],
        )
    }?;
    Ok(edge_ids)
}
