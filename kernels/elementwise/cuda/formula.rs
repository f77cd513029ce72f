//! The formula of a kernel, as CUDA C++.

use kernels_spec::expression::Node;

use crate::Expression;
use crate::elementwise::operation::CompiledOperation;
use crate::ops::functions::get_blocks;
use crate::simd::{CudaFunction, Symbol, TracedFormula, emit_formula};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum KernelFormula {
    Mode(TracedFormula),
    /// A canonical form.
    Expression(Expression),
}

impl KernelFormula {
    pub fn new(operation: &CompiledOperation) -> Self {
        match operation {
            CompiledOperation::Mode(mode) => Self::Mode(mode.0.expression),
            CompiledOperation::Expression(compiled) => {
                Self::Expression(compiled.form.expression.clone())
            }
        }
    }

    /// Emits the function `name` of the call's `arity` operands.
    pub fn emit(&self, name: &str, arity: usize) -> CudaFunction {
        emit_formula(name, arity, |operands, parameter| match self {
            Self::Mode(formula) => formula.apply(operands, parameter),
            Self::Expression(expression) => trace_expression(expression, operands, parameter),
        })
    }
}

fn trace_expression(expression: &Expression, operands: &[Symbol], parameter: Symbol) -> Symbol {
    let mut values = Vec::with_capacity(expression.nodes().len());
    for node in expression.nodes() {
        values.push(match *node {
            Node::Operand(index) => operands[index],
            Node::Constant(bits) => f64::from_bits(bits).into(),
            Node::Apply(function, _) => {
                let arguments = Vec::from_iter(node.arguments().iter().map(|&id| values[id]));
                get_blocks(function).expression.apply(&arguments, parameter)
            }
            _ => unreachable!("the plan checked that the expression is elementwise"),
        });
    }
    values.pop().expect("a valid expression has a root")
}
