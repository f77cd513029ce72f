//! The shared CUDA runtime: memory, streams, formula codegen, the prelude and the caches.

mod cache;
#[cfg(all(feature = "graph", feature = "reduce"))]
mod capture;
mod driver;
mod formulas;
mod memory;
mod threads;

use kernels::cuda::{Grid, Source, Stream, Tensor, Variant};
use kernels::{Element, Result};

/// A test kernel whose source defines the types `In` and `Out`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct TestKernel(Source);

impl Variant for TestKernel {
    fn source(&self) -> Source {
        self.0.clone()
    }
}

impl TestKernel {
    /// `body` can read `in` and write `out`. `tid` is its global thread index.
    fn new<In: Element, Out: Element>(definitions: Source, body: &str) -> Self {
        let source = definitions.dtype("In", In::DTYPE).dtype("Out", Out::DTYPE);
        Self(source.text(format!(
            "struct Args {{ const In* in; Out* out; }};
            KERNEL(Args, 256) {{
                const In* in = args.in;
                Out* out = args.out;
                int tid = blockIdx.x * blockDim.x + threadIdx.x;
                {body}
            }}"
        )))
    }

    fn run<In: Element, Out: Element>(
        &self,
        stream: &Stream,
        grid: Grid,
        input: &[In],
        output_len: usize,
    ) -> Result<Vec<Out>> {
        let (input, out) =
            (Tensor::upload(stream, input)?, Tensor::<Out>::zeros(stream, &[output_len])?);
        // SAFETY: each test body accesses only `input` and `out` in bounds, or runs only on the
        // emulator, which checks accesses.
        unsafe { stream.launch(self, grid, &[input.address(), out.address()]) }?;
        Ok(out.download()?.into_vec())
    }
}
