//! Symbolic differentiation, in forward and in reverse mode.

use std::cell::RefCell;

use super::builder::{Builder, Term};
use super::error::ExpressionError;
use super::function::Function;
use super::node::Node;
use super::value::Expression;

macro_rules! define_chain_rule {
    ($y:ident, $g:ident; $($variant:ident $name:literal ($($argument:ident),+) = $value:expr => $derivatives:expr;)*) => {
        /// `g` times the partial derivative of `function` for the argument at `position`, or `None` if
        /// that is 0 everywhere. `y` is the value of the function at `arguments`.
        #[allow(unused_variables, reason = "most rules read only some of their arguments")]
        fn apply_chain_rule<'b>(
            function: Function,
            arguments: [Term<'b>; Function::MAX_ARITY],
            position: usize,
            $y: Term<'b>,
            $g: Term<'b>,
        ) -> Option<Term<'b>> {
            type V<'b> = Term<'b>;
            match function {
                $(Function::$variant => {
                    let [$($argument),+, ..] = arguments;
                    $derivatives[position]
                })*
            }
        }
    };
}

crate::with_function_table!(define_chain_rule);

fn add_terms<'b>(sum: Option<Term<'b>>, term: Option<Term<'b>>) -> Option<Term<'b>> {
    sum.into_iter().chain(term).reduce(|sum, term| sum + term)
}

impl Expression {
    /// The directional derivative, or Jacobian-vector product.
    ///
    /// `has_direction` has a flag for each operand. Each that is set adds an operand of the same
    /// shape, its direction, after the existing ones. The result has the shape of `self`. Repeating
    /// this gives derivatives of any order, within the limits of an expression.
    ///
    /// ```
    /// # use kernels_spec::Expression;
    /// let expression: Expression = "exp(x0) * x1".parse()?;
    /// let tangent = expression.tangent(&[true, false])?;
    /// assert_eq!(tangent.to_string(), "t0 = exp(x0); broadcast(x2 * t0 * x1, t0 * x1)");
    /// # Ok::<(), kernels_spec::ExpressionError>(())
    /// ```
    pub fn tangent(&self, has_direction: &[bool]) -> Result<Self, ExpressionError> {
        self.check()?;
        if has_direction.len() < self.operand_count() {
            let (expected, found) = (self.operand_count(), has_direction.len());
            return Err(ExpressionError::new(format!(
                "expected {expected} direction flags, found {found}"
            )));
        }
        let builder = &RefCell::new(Builder { nodes: self.nodes.clone() });
        let get_term = |id| Term { builder, id };
        let push = |node| get_term(builder.borrow_mut().push(node));
        let mut tangents: Vec<Option<Term<'_>>> = Vec::with_capacity(self.nodes.len());
        for (id, &node) in self.nodes.iter().enumerate() {
            let tangent = match node {
                Node::Operand(index) => has_direction[index].then(|| {
                    let earlier_count = has_direction[..index].iter().filter(|&&flag| flag).count();
                    push(Node::Operand(has_direction.len() + earlier_count))
                }),
                Node::Constant(_) => None,
                Node::Apply(function, arguments) => {
                    (0..function.arity()).fold(None, |sum, position| {
                        let term = tangents[arguments[position]].and_then(|g| {
                            apply_chain_rule(
                                function,
                                arguments.map(get_term),
                                position,
                                get_term(id),
                                g,
                            )
                        });
                        add_terms(sum, term)
                    })
                }
                // A tangent that omits zero terms may have fewer elements than its value.
                Node::Sum(argument) | Node::Squeeze(argument) | Node::Unsqueeze(argument) => {
                    let tangent =
                        tangents[argument].map(|tangent| tangent.broadcast(get_term(argument)));
                    tangent.map(|tangent| push(node.map_arguments(|_| tangent.id)))
                }
                Node::Attention(_) => {
                    return Err(ExpressionError::new(
                        "`attention` has only first derivatives, in reverse mode",
                    ));
                }
            };
            tangents.push(tangent);
        }
        let root = get_term(self.nodes.len() - 1);
        let tangent = tangents[root.id].unwrap_or_else(|| root.zero()).broadcast(root);
        let tangent = Self::from_builder(&builder.borrow(), tangent.id);
        tangent.check().map(|()| tangent)
    }

    /// The per-element term of the gradient of `operand`, or `None` if it is 0 everywhere. The
    /// expression must be elementwise, and operand `grad_index` is the gradient of its result.
    ///
    /// With `is_masked` the term is 0 where that gradient is 0, even if the derivative is infinite.
    /// The result is exempt from [`MAX_NODES`](Self::MAX_NODES).
    pub(super) fn differentiate(
        &self,
        operand: usize,
        grad_index: usize,
        is_masked: bool,
    ) -> Option<Self> {
        let builder = &RefCell::new(Builder { nodes: self.nodes.clone() });
        let get_term = |id| Term { builder, id };
        let grad_out = get_term(builder.borrow_mut().push(Node::Operand(grad_index)));
        let mut adjoints = vec![None; self.nodes.len()];
        *adjoints.last_mut()? = Some(grad_out);
        for (id, &node) in self.nodes.iter().enumerate().rev() {
            let (Node::Apply(function, arguments), Some(g)) = (node, adjoints[id]) else {
                continue;
            };
            for (position, &argument) in node.arguments().iter().enumerate() {
                let term =
                    apply_chain_rule(function, arguments.map(get_term), position, get_term(id), g);
                adjoints[argument] = add_terms(adjoints[argument], term);
            }
        }
        let gradient =
            adjoints[self.nodes.iter().position(|&node| node == Node::Operand(operand))?]?;
        let extract = |root: Term<'_>| Self { nodes: builder.borrow().extract(root.id) };
        let plain = extract(gradient);
        let needs_mask = is_masked && plain.iterate_operands().count() > 1;
        Some(if needs_mask { extract(grad_out.select(gradient, gradient.zero())) } else { plain })
    }
}
