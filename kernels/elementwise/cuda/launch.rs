//! Builds the kernel arguments of a validated call, and launches it.

use smallvec::SmallVec;

use super::channel_cache::get_or_upload;
use super::codegen::{MapKernel, ShiftCheckKernel, THREADS_PER_BLOCK};
use super::layout::{Array, Layout, MAX_ARRAYS};
use crate::Result;
use crate::cuda::{Divisor, Grid, Indexer, RawDeviceView, SharedBuffer, Stream};
use crate::elementwise::arrays::{ArrayRef, Storage};
use crate::elementwise::formula::MAX_ARITY;
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::{Decoder, Encoder, Format, get_bit_width};
use crate::elementwise::shifts;

/// This and the next three structs mirror those of `codecs.cuh` and `map.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Blocks {
    axis_len: Divisor,
    block_size: Divisor,
    inner_len: Divisor,
    count: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct CodecParams {
    zero_points: u64,
    blocks: Blocks,
    scale: f32,
    zero_point: i32,
    sign_bit: u32,
}

#[repr(C)]
struct EncodeParams {
    result_limits: [f64; 2],
    rounding_bit: u32,
    bounds: [f32; 2],
    integer_range: [i32; 2],
    reciprocal: f32,
}

#[repr(C)]
struct Args {
    arrays: [Array; MAX_ARRAYS],
    codec_params: [CodecParams; 1 + MAX_ARITY],
    encode_params: EncodeParams,
    len: usize,
    padded_row_len: Divisor,
}

/// The kernel of a plan, with the uploaded parameters of each per-channel array.
pub struct Launcher {
    kernel: MapKernel,
    /// Those of the operands, then that of the output.
    pub(super) channel_buffers: Vec<SharedBuffer>,
}

impl Launcher {
    pub(super) fn new(stream: &Stream, plan: &Plan) -> Result<Self> {
        let formats = plan.inputs.iter().chain([&plan.output]);
        let channel_params = formats.filter_map(|format| format.channel_params.as_deref());
        let channel_buffers =
            channel_params.map(|params| get_or_upload(stream, params)).collect::<Result<_>>()?;
        Ok(Self { kernel: MapKernel::new(plan), channel_buffers })
    }

    /// # Safety
    /// `self` must have been built from `plan` and `stream`. The arrays must come from
    /// [`with_arrays`](crate::elementwise::arrays::with_arrays), and be ready for use on `stream`.
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        plan: &Plan,
        out: ArrayRef<'_, u64>,
        inputs: &[ArrayRef<'_, u64>],
    ) -> Result<()> {
        if let Some(operand_index) = plan.operation.get_shift_operand_index() {
            let bit_width = get_bit_width(plan.key_dtype);
            match inputs[operand_index] {
                ArrayRef { view, storage: Storage::Scalar } => {
                    shifts::check_range(view.origin as u8, bit_width)
                }
                // SAFETY: the plan checked that the shift operand is i8, and the caller guarantees
                // that it is ready on the stream.
                ArrayRef { view, .. } => unsafe { launch_shift_check(stream, view, bit_width) },
            }?;
        }

        let arrays: SmallVec<_, MAX_ARRAYS> = [out].iter().chain(inputs).copied().collect();
        let (layout, vector_width) = (Layout::new(&arrays)?, self.kernel.vector_width());
        let Encoder { scale, rounding_bit, bounds, integer_range, .. } = plan.encoder;
        let mut args = Args {
            arrays: Default::default(),
            codec_params: Default::default(),
            encode_params: EncodeParams {
                result_limits: plan.get_result_limits().unwrap_or_default(),
                rounding_bit,
                bounds,
                integer_range,
                reciprocal: scale.recip(),
            },
            len: layout.len(),
            padded_row_len: layout.padded_row_len,
        };

        // In the order of `channel_buffers`, each with its index in `args.arrays`.
        let formats = (1..).zip(&plan.inputs).chain([(0, &plan.output)]);
        let mut channel_buffers = (1 + plan.inputs.len()..).zip(&self.channel_buffers);
        for (array_index, format) in formats {
            let ArrayRef { view, storage } = arrays[array_index];
            args.arrays[array_index] = match storage {
                Storage::Scalar => Array::immediate(view.origin),
                _ => layout.describe_array(
                    array_index,
                    view.origin,
                    get_bit_width(format.dtype),
                    vector_width,
                )?,
            };
            args.codec_params[array_index] = CodecParams::from_format(format);
            if let Some((scales_index, buffer)) =
                format.channel_params.as_ref().and_then(|_| channel_buffers.next())
            {
                let scales = arrays[scales_index].view.origin;
                args.arrays[scales_index] =
                    layout.describe_array(scales_index, scales, 32, vector_width)?;
                args.codec_params[array_index].zero_points = scales + buffer.bytes() as u64 / 2;
                if let Storage::Blocks(blocks) = arrays[scales_index].storage {
                    let [axis_len, block_size, inner_len] =
                        [blocks.axis_len, blocks.block_size, blocks.inner_len].map(Divisor::new);
                    args.codec_params[array_index].blocks =
                        Blocks { axis_len, block_size, inner_len, count: blocks.count() };
                }
            }
        }

        if let Some(expression) = plan.operation.as_expression() {
            expression.permute_operands(&mut args.arrays[1..]);
            expression.permute_operands(&mut args.codec_params[1..]);
        }

        let block_count = args
            .len
            .div_ceil(THREADS_PER_BLOCK as usize * vector_width * self.kernel.chunks_per_thread());
        // SAFETY: `args` mirrors the kernel's `Args`, the caller guarantees valid arrays, and each
        // indexer stays inside its array at every active index.
        unsafe { stream.launch(&self.kernel, Grid::new(block_count, THREADS_PER_BLOCK), &args) }
    }
}

impl CodecParams {
    fn from_format(format: &Format) -> Self {
        let Decoder { scale, zero_point, sign_bit, .. } = format.to_decoder();
        Self { scale, zero_point, sign_bit, ..Self::default() }
    }
}

/// Enqueues a device-side assertion that `shifts` are in range for values of `bit_width` bits.
///
/// # Safety
/// `shifts` must have 1-byte elements, and be ready for use on `stream`.
unsafe fn launch_shift_check(
    stream: &Stream,
    shifts: &RawDeviceView,
    bit_width: usize,
) -> Result<()> {
    const MAX_BLOCKS: usize = 2048;
    /// Mirrors `Args` in `shifts.cu`.
    #[repr(C)]
    struct Args {
        shifts: u64,
        indexer: Indexer,
        len: usize,
        limit: u32,
        bit_width: u32,
    }

    let axes = shifts::get_non_broadcast_axes(shifts);
    let args = Args {
        shifts: shifts.origin,
        indexer: Indexer::new("shift", &axes)?,
        len: axes.count(),
        limit: shifts::get_limit(bit_width) as u32,
        bit_width: bit_width as u32,
    };
    let block_count = args.len.div_ceil(THREADS_PER_BLOCK as usize).min(MAX_BLOCKS);
    // SAFETY: the caller guarantees that `shifts` is valid, and `indexer` comes from its own axes.
    unsafe { stream.launch(&ShiftCheckKernel, Grid::new(block_count, THREADS_PER_BLOCK), &args) }
}
