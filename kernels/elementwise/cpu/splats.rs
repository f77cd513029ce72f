//! Operands with one value, which loops read as a single vector instead of a broadcast array.

use super::loops::MAX_VECTOR_BYTES;
use super::program::Program;
use crate::elementwise::arrays::Inputs;
use crate::elementwise::formula::MAX_ARITY;
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::Decoder;
use crate::shape::Chunk;

#[repr(align(64))]
pub(super) struct Splats {
    vectors: [[u64; MAX_VECTOR_BYTES / 8]; MAX_ARITY],
    /// The plan's, with `is_splat` set for the operands that `vectors` has.
    decoders: [Decoder; MAX_ARITY],
}

impl Splats {
    /// Moves the operands that have one value from `inputs` to `splats`. It keeps at least one array, and does
    /// nothing for a plan with per-channel parameters.
    ///
    /// # Safety
    /// `inputs` must be the valid arrays of `plan`, and not empty.
    #[inline]
    pub unsafe fn extract(plan: &Plan, inputs: &mut Inputs<'_>, splats: &mut Option<Self>) {
        if plan.has_channel_params {
            return;
        }
        for index in (0..inputs.len()).rev() {
            // SAFETY: the caller guarantees a valid array that is not empty.
            let Some(bits) = (unsafe { inputs[index].read_scalar() }).filter(|_| inputs.len() > 1)
            else {
                continue;
            };
            inputs.remove(index);
            Self::insert(splats, plan, index, bits);
        }
    }

    /// Makes operand `index` of `plan` a splat of the element with these `bits`.
    #[inline]
    pub fn insert(splats: &mut Option<Self>, plan: &Plan, index: usize, bits: u64) {
        let this =
            splats.get_or_insert_with(|| Self { vectors: [[0; _]; _], decoders: plan.decoders });
        let element_mask = u64::MAX >> (64 - 8 * plan.inputs[index].element_size());
        this.vectors[index].fill(bits * (u64::MAX / element_mask));
        this.decoders[index].is_splat = true;
    }

    /// Runs `program` on `chunk`, whose inputs are the other operands.
    ///
    /// # Safety
    /// Same contract as [`Program::run`], for those operands.
    #[inline]
    pub unsafe fn run(&self, program: &Program<'_>, chunk: &Chunk) {
        let (mut complete, mut array_index) = (*chunk, 0);
        for ((input, vector), decoder) in
            complete.inputs.iter_mut().zip(&self.vectors).zip(&self.decoders)
        {
            *input =
                if decoder.is_splat { vector.as_ptr().cast() } else { chunk.inputs[array_index] };
            array_index += usize::from(!decoder.is_splat);
        }
        // SAFETY: the caller guarantees the arrays, and each splat has `MAX_VECTOR_BYTES`.
        unsafe { Program { decoders: &self.decoders, ..*program }.run(&complete) }
    }
}
