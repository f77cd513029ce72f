//! The reduction of messages into rows, and the gradient of each message. It is the same for an op
//! and for an expression.

use super::builder::prepend_rows;
use crate::graph::formulas::{MASK_BY_ARGMAX, MULTIPLY, PRODUCT_GRADIENT};
use crate::graph::program::{Argument, Array, EdgeProgram, ElementKind, Expr, Pass, Value};
use crate::graph::reduction::{
    AccumulatorVTable, FACTORS, GradientRule, INTEGER_MEAN, Reduce, SUM,
};
use crate::graph::topology::{DST, IndexSource, Topology};
use crate::tensor::strided::PerAxis;
use crate::{DType, Error, Result};

pub struct RowReduction {
    pub(super) reduce: Reduce,
    pub out_index_source: IndexSource,
    pub out_row_count: usize,
    pub identity_in_empty_rows: bool,
    /// The feature shape of one message.
    pub(super) shape: PerAxis,
}

impl RowReduction {
    #[inline]
    pub(super) fn new(topology: &Topology<'_>, reduce: Reduce, shape: PerAxis) -> Self {
        let out_index_source = if reduce.0.vtable.is_some() { DST } else { IndexSource::Edge };
        let out_row_count = topology.row_count(out_index_source);
        Self { reduce, out_index_source, out_row_count, identity_in_empty_rows: false, shape }
    }

    #[inline]
    pub(super) fn has_argmax(&self) -> bool {
        matches!(self.reduce.0.gradient_rule, GradientRule::Argmax(_))
    }

    /// The argmax of a result of `features`, if the reducer has one.
    pub(super) fn describe_argmax(&self, features: &[usize]) -> Option<Argument> {
        self.has_argmax().then(|| Argument {
            element_kind: ElementKind::Argmax,
            ..Argument::features("winners", prepend_rows(self.out_row_count, features))
        })
    }

    /// Adds the pass that writes `out`, and `argmax` if it is given.
    #[inline]
    pub(super) fn add_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        argmax: Option<Array>,
        build_message: impl FnOnce(&mut Pass) -> Expr,
    ) {
        let reducer = self.reduce.0;
        let (accumulator, arrays): (_, &[_]) =
            match (reducer.vtable, reducer.gradient_rule, &argmax) {
                (_, GradientRule::Argmax(accumulator), Some(argmax)) => {
                    (accumulator, &[Some(out), Some(argmax)])
                }
                (Some(accumulator), ..) => (accumulator, &[Some(out)]),
                // Each mapped row has one edge or none, so a sum copies the first and zeroes the rest.
                _ if self.out_index_source != IndexSource::Edge => (&SUM, &[Some(out)]),
                _ => {
                    let pass = program.add_pass(Pass::new(IndexSource::Edge));
                    let message = build_message(pass);
                    return pass.write(message, out);
                }
            };
        self.add_reduction(program, accumulator, arrays, build_message);
    }

    /// Adds the pass that reduces the messages of each output row into `arrays`.
    #[inline]
    fn add_reduction(
        &self,
        program: &mut EdgeProgram,
        accumulator: &'static AccumulatorVTable,
        arrays: &[Option<&Array>],
        build_message: impl FnOnce(&mut Pass) -> Expr,
    ) {
        let (reducer, dtype) = (self.reduce.0, program.dtype);
        let is_mean = matches!(reducer.gradient_rule, GradientRule::Mean);
        let accumulator = if is_mean && !dtype.is_float() { &INTEGER_MEAN } else { accumulator };
        let pass = program.add_pass(Pass::new(self.out_index_source));
        let message = build_message(pass);
        let reduction = pass.reduce(message, accumulator, arrays);
        reduction.is_mean = is_mean;
        reduction.empty_value = if self.identity_in_empty_rows {
            let (lowest, highest) = get_narrow_range(dtype);
            reducer.identity.clamp(lowest, highest)
        } else {
            reducer.empty_value
        };
    }

    /// The per-row arrays that [`build_message_gradient`](Self::build_message_gradient) reads.
    pub(super) fn add_row_statistics(
        &self,
        program: &mut EdgeProgram,
        argmax: Option<Array>,
        build_message: impl FnOnce(&mut Pass) -> Expr,
    ) -> Result<Vec<Array>> {
        let (reducer, row_count) = (self.reduce.0, self.out_row_count);
        let mut add_temporary = || program.add_temporary(row_count, &self.shape).map(Some);
        let (accumulator, arrays) = match (reducer.gradient_rule, argmax, reducer.vtable) {
            (GradientRule::Sum, ..) => return Ok(Vec::new()),
            (GradientRule::Mean, ..) => {
                return Ok(vec![program.add_inverse_degrees(self.out_index_source, row_count)?]);
            }
            (GradientRule::Argmax(_), Some(argmax), _) => return Ok(vec![argmax]),
            (GradientRule::Argmax(accumulator), None, _) => (
                accumulator,
                vec![None, Some(program.add_argmax_temporary(row_count, &self.shape)?)],
            ),
            (GradientRule::Product, ..) => {
                (&FACTORS, vec![add_temporary()?, add_temporary()?, add_temporary()?])
            }
            (GradientRule::Custom(Some(_)), _, Some(accumulator)) => {
                (accumulator, vec![add_temporary()?])
            }
            (GradientRule::Custom(_), ..) => {
                return Err(Error::invalid("reducer", "one with a `grad`", reducer.name.text));
            }
        };
        let parts = Vec::from_iter(arrays.iter().map(Option::as_ref));
        self.add_reduction(program, accumulator, &parts, build_message);
        Ok(arrays.into_iter().flatten().collect())
    }

    /// The gradient of each message from `g`, that of its row, or `None` if it is `g` itself.
    pub(super) fn build_message_gradient(
        &self,
        pass: &mut Pass,
        g: Value,
        statistics: &[Array],
        build_message: impl FnOnce(&mut Pass) -> Expr,
    ) -> Option<Expr> {
        let (formula, reads_message) = match self.reduce.0.gradient_rule {
            GradientRule::Sum => return None,
            GradientRule::Mean => (&MULTIPLY, false),
            GradientRule::Argmax(_) => (&MASK_BY_ARGMAX, false),
            GradientRule::Product => (&PRODUCT_GRADIENT, true),
            GradientRule::Custom(formula) => (formula?, true),
        };
        let mut arguments = vec![g];
        if reads_message {
            let message = build_message(pass);
            arguments.push(pass.compute_as(message, &self.shape));
        }
        arguments.extend(statistics.iter().map(|array| pass.read(array, self.out_index_source)));
        Some(Expr::new(formula, &arguments))
    }
}

/// The range of an integer dtype with a wider compute dtype, whose limits would wrap when stored.
pub(super) fn get_narrow_range(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::Bool => (0.0, 1.0),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::U8 => (0.0, u8::MAX.into()),
        DType::U16 => (0.0, u16::MAX.into()),
        DType::U32 => (0.0, u32::MAX.into()),
        _ => (f64::NEG_INFINITY, f64::INFINITY),
    }
}
