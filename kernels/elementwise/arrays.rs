//! The arrays that the loops of a validated call access, at the addresses of either device.

#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::formula::MAX_ARITY;
use super::operand::{AnyOperand, OPERAND_NAMES, Source, view_flat_values};
use super::plan::{Plan, broadcast_operands};
use super::quantization::{Blocks, ChannelParams, Packing};
use crate::Result;
use crate::device::AnyView;
use crate::shape::MAX_INPUTS;
use crate::tensor::strided::Strided;

/// How the view of an array addresses its elements.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    Elements,
    /// A scalar operand. On a GPU, the origin holds its bits in place of an address.
    Scalar,
    /// The shape is in 4-bit values. The strides are in bytes if rows are packed, and otherwise in values.
    Packed(Packing),
    /// The strides give a row-major index, which the blocks map to that of an element.
    Blocks(Blocks),
}

impl From<Option<Packing>> for Storage {
    #[inline]
    fn from(packing: Option<Packing>) -> Self {
        packing.map_or(Self::Elements, Self::Packed)
    }
}

/// An input or output of a call whose shapes are validated. `Origin` is its device's address type.
#[derive(Clone, Copy)]
pub(super) struct ArrayRef<'a, Origin = *mut u8> {
    pub view: &'a Strided<Origin>,
    pub storage: Storage,
}

/// The operands, then the per-channel parameters of each operand that has them, then those of the
/// output.
pub(super) type Inputs<'a, Origin = *mut u8> = SmallVec<ArrayRef<'a, Origin>, MAX_INPUTS>;

/// Calls `write` with the output and the inputs of a call, unless the output is empty. `plan` must
/// have checked `operands` and the shape of `out`.
///
/// `view_operand` returns the device's view of a named operand, `get_scalar_origin` the origin of a
/// scalar's bits, and `view_channel_params` the view of the parameters of an array of the given shape.
#[inline(always)]
pub(super) fn with_arrays<'a, Origin: Copy + 'a>(
    plan: &Plan,
    operands: &'a [AnyOperand<'a>],
    out: &Strided<Origin>,
    view_operand: impl Fn(&'static str, &'a AnyView<'a>) -> Result<&'a Strided<Origin>>,
    get_scalar_origin: impl Fn(&u64) -> Origin,
    mut view_channel_params: impl FnMut(&ChannelParams, &[usize]) -> Result<Strided<Origin>>,
    write: impl FnOnce(ArrayRef<'_, Origin>, Inputs<'_, Origin>) -> Result<()>,
) -> Result<()> {
    let unpacked_view = match plan.output.packing {
        None => None,
        Some(Packing::Rows) => {
            Some(Strided { shape: broadcast_operands(operands)?, ..out.clone() })
        }
        Some(Packing::Flat) => Some(view_flat_values("out", out, &broadcast_operands(operands)?)?),
    };
    let view = unpacked_view.as_ref().unwrap_or(out);
    let out = ArrayRef { view, storage: plan.output.packing.into() };

    let mut channel_views = Vec::new();
    if plan.has_channel_params {
        for (_, params, shape) in plan.iter_channel_params(operands, &out.view.shape) {
            let storage = params.get_blocks(shape).map_or(Storage::Elements, Storage::Blocks);
            channel_views.push((view_channel_params(params, shape)?, storage));
        }
    }
    let (mut scalar_bits, mut scalar_views) = ([0; MAX_ARITY], [const { None }; MAX_ARITY]);
    let scalars = scalar_bits.iter_mut().zip(&mut scalar_views).zip(&plan.inputs);
    let mut inputs = Inputs::new();
    for ((operand, argument), ((bits, view), format)) in
        operands.iter().zip(OPERAND_NAMES).zip(scalars)
    {
        inputs.push(match operand.source {
            Source::Array { ref view, packing } => {
                ArrayRef { view: view_operand(argument, view)?, storage: packing.into() }
            }
            Source::Scalar(scalar) => {
                *bits = scalar.to_bits(format.dtype);
                let scalar_view =
                    Strided::row_major(get_scalar_origin(bits), format.element_size(), &[]);
                ArrayRef { view: Option::insert(view, scalar_view), storage: Storage::Scalar }
            }
            Source::Output { .. } => out,
        });
    }
    inputs.extend(channel_views.iter().map(|(view, storage)| ArrayRef { view, storage: *storage }));
    if out.view.len() == 0 { Ok(()) } else { write(out, inputs) }
}
