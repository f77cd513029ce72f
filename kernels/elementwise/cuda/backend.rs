//! The CUDA backend of elementwise plans.

use super::launch::Launcher;
use crate::Result;
use crate::backend::CudaBackend;
use crate::cuda::{RawDeviceView, Stream};
use crate::device::AnyViewMut;
use crate::elementwise::arrays::with_arrays;
use crate::elementwise::operand::AnyOperand;
use crate::elementwise::plan::Plan;

// SAFETY: unless the output is empty, a successful `launch` enqueues a kernel that writes all of its
// elements, padding nibbles included.
#[expect(private_interfaces, reason = "as for the trait")]
unsafe impl CudaBackend for Plan {
    type Lowered = Launcher;

    fn lower(&self, stream: &Stream) -> Result<Launcher> {
        Launcher::new(stream, self)
    }

    unsafe fn execute(
        &self,
        launcher: &Launcher,
        stream: &Stream,
        operands: &[AnyOperand<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        let mut channel_buffers = launcher.channel_buffers.iter();
        with_arrays(
            self,
            operands,
            outputs[0].on_stream("out", stream)?,
            |argument, view| view.on_stream(argument, stream),
            |&bits| bits,
            |params, shape| {
                let buffer = channel_buffers.next().expect("each per-channel array has a buffer");
                let (scales, shape) =
                    (buffer.get_device_address(stream)?, params.get_broadcast_shape(shape));
                Ok(RawDeviceView::row_major(scales, size_of::<f32>(), &shape))
            },
            // SAFETY: by this method's contract, `launcher` is this plan's, and the plan has checked
            // the arrays. `on_stream` checked their device, and ordered their accesses. The output is
            // an exclusive borrow, so it overlaps no operand.
            |out, inputs| unsafe { launcher.launch(stream, self, out, &inputs) },
        )
    }
}
