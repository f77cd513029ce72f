//! Message passing: generalized SpMM and SDDMM, segment reductions and scatter.

use kernels_spec::Selector;
use smallvec::SmallVec;

use super::builder::{check_row_count, get_index_source};
use super::row_reduction::{RowReduction, get_narrow_range};
use crate::graph::formulas::{CLAMPED, COARSE_TERM, IDENTITY, MAX_SATURATED_TERMS, SATURATED_SUM};
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass, Value};
use crate::graph::reduction::Reduce;
use crate::graph::topology::{IndexSource, Topology};
use crate::ops::binary::shared::Identity;
use crate::shape::broadcast_axes;
use crate::tensor::strided::{PerAxis, copy_axes};
use crate::{DType, Error, Op, Result};

/// An op on its operands, and the reduction of its messages.
pub struct MessagePassing {
    pub(super) op: Op,
    dtype: DType,
    /// One for each input. A copy has one, which serves as both sides.
    pub operands: SmallVec<(Array, IndexSource), 2>,
    pub reduction: RowReduction,
}

impl MessagePassing {
    /// `selectors` has an entry for each input of `program`. `is_mapped` tells which inputs have a
    /// mapping, and so any row count.
    #[inline]
    pub fn new(
        program: &EdgeProgram,
        topology: &Topology<'_>,
        (op, reduce): (Op, Reduce),
        selectors: &[Selector],
        is_mapped: [bool; 2],
    ) -> Result<Self> {
        if topology.is_segments() && reduce == Reduce::NONE {
            return Err(Error::invalid("reducer", "one that reduces", reduce.name()));
        }
        let mut operands = SmallVec::new();
        for (index, &selector) in selectors.iter().enumerate() {
            if !is_mapped[index] {
                check_row_count(&program.inputs[index], topology, selector)?;
            }
            operands.push((program.get_input(index), get_index_source(selector)));
        }
        let reduction =
            RowReduction::new(topology, reduce, get_message_shape(op, &program.inputs)?);
        let messages = Self { op, dtype: program.dtype, operands, reduction };
        if op.0.contracts && messages.saturates() {
            messages.check_saturated_term_count()?;
        }
        Ok(messages)
    }

    /// Whether messages use saturating arithmetic: those computed from integers, under max or min.
    #[inline]
    fn saturates(&self) -> bool {
        (self.dtype.is_signed() || self.dtype.is_unsigned())
            && self.reduction.has_argmax()
            && (self.op.0.contracts || !self.op.0.value.is::<Identity>())
    }

    fn check_saturated_term_count(&self) -> Result<()> {
        match self.operands.iter().filter_map(|(array, _)| array.shape.last()).max() {
            Some(&found) if found > MAX_SATURATED_TERMS => Err(Error::Limit {
                argument: "length of an integer dot product under max or min",
                limit: MAX_SATURATED_TERMS,
                found,
            }),
            _ => Ok(()),
        }
    }

    /// Binds the left and the right operand.
    #[inline]
    pub(super) fn read_operands(&self, pass: &mut Pass) -> [Value; 2] {
        let mut read = |(array, index_source): &(Array, _)| pass.read(array, *index_source);
        let lhs = read(&self.operands[0]);
        [lhs, self.operands.get(1).map_or(lhs, read)]
    }

    #[inline]
    pub(super) fn build_message(&self, pass: &mut Pass) -> Expr {
        let operands = self.read_operands(pass);
        match self.saturates() {
            true => self.compute_saturated_message(pass, operands),
            false => Expr::new(&self.op.0.value, &operands),
        }
    }

    /// The message of an integer op, saturated at the limits of the features' dtype.
    fn compute_saturated_message(&self, pass: &mut Pass, operands: [Value; 2]) -> Expr {
        let mut message = Expr::new(&self.op.0.saturated_value, &operands);
        if self.op.0.contracts {
            // Saturating each addition would make the result depend on their order.
            let terms = pass.compute(message);
            let sums = [&IDENTITY, &COARSE_TERM].map(|formula| {
                pass.compute_as(Expr::new(formula, &[terms]), &self.reduction.shape)
            });
            message = Expr::new(&SATURATED_SUM, &sums);
        }
        match get_narrow_range(self.dtype) {
            (_, f64::INFINITY) => message,
            (0.0, limit) | (limit, _) => {
                Expr::new(&CLAMPED, &[pass.compute(message)]).with_parameter(limit)
            }
        }
    }
}

#[inline]
fn get_message_shape(op: Op, inputs: &[Argument]) -> Result<PerAxis> {
    let [lhs, rhs] = inputs else { return Ok(copy_axes(inputs[0].row_shape())) };
    let (lhs_shape, rhs_shape) = (lhs.row_shape(), rhs.row_shape());
    let mismatch =
        |rule| Error::shape("rhs", format!("features {rule} lhs's {lhs_shape:?}"), &rhs.shape);
    if op.0.contracts && lhs_shape.last().unwrap_or(&1) != rhs_shape.last().unwrap_or(&1) {
        return Err(mismatch("whose last axis matches that of"));
    }
    let mut shape =
        broadcast_axes([lhs_shape, rhs_shape]).map_err(|_| mismatch("that broadcast with"))?;
    if let (true, Some(last_len)) = (op.0.contracts, shape.last_mut()) {
        *last_len = 1;
    }
    Ok(shape)
}
