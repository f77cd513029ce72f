//! Prepared calls on raw addresses, for bindings whose small calls would spend most of their time on views.

use super::execute::is_flat;
use super::splats::Splats;
use crate::elementwise::Prepared;
use crate::elementwise::operand::OPERAND_NAMES;
use crate::elementwise::scalar::Scalar;
use crate::shape::Chunk;
use crate::{Error, Result};

/// An operand of [`Prepared::run_flat`].
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum FlatOperand {
    /// The address of adjacent elements.
    Array(*const u8),
    Integer(i64),
    Float(f64),
}

impl Prepared {
    /// Runs the call on `len` adjacent elements of each array, on the calling thread.
    ///
    /// # Safety
    /// There must be one operand for each that the call was prepared with. Each array and `output` must be
    /// valid for `len` aligned elements of the dtype that the call reads or writes there. An array may equal
    /// `output` if their elements have one size, but must not overlap it otherwise.
    #[doc(hidden)]
    pub unsafe fn run_flat(
        &self,
        operands: &[FlatOperand],
        output: *mut u8,
        len: usize,
    ) -> Result<()> {
        self.executable.run_on_cpu(|plan, lowered| {
            if !is_flat(plan) || plan.inputs.iter().any(|format| format.packing.is_some()) {
                let feature = "shifts, several scales or packed values";
                return Err(Error::Unsupported { operation: "run_flat", feature });
            }
            let mut chunk = Chunk { output, inputs: [std::ptr::null(); _], len };
            let (mut array_count, mut splats) = (0, None);
            for (index, (&operand, format)) in operands.iter().zip(&plan.inputs).enumerate() {
                let scalar = match operand {
                    FlatOperand::Array(address) => {
                        chunk.inputs[array_count] = address;
                        array_count += 1;
                        continue;
                    }
                    FlatOperand::Integer(value) => Scalar::Signed(value),
                    FlatOperand::Float(value) => Scalar::Float(value),
                };
                scalar.check_fits(OPERAND_NAMES[index], format.dtype)?;
                Splats::insert(&mut splats, plan, index, scalar.to_bits(format.dtype));
            }
            // SAFETY: the caller guarantees the arrays, and `splats` has every other operand.
            unsafe { lowered.run_single_chunk(plan, &chunk, splats.as_ref()) };
            Ok(())
        })
    }
}
