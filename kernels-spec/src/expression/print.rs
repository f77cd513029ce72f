//! Formats an expression as a formula that parses back to it.

use std::fmt;

use super::function::Function;
use super::node::Node;
use super::syntax::{OPERATORS, Precedence};
use super::value::Expression;

/// A taller subexpression gets a name, which keeps the nesting within the parser's limit.
const MAX_HEIGHT: usize = 24;

struct Fragment {
    text: String,
    precedence: Precedence,
    height: usize,
}

impl Fragment {
    fn parenthesize_if(&self, condition: bool) -> String {
        if condition { format!("({})", self.text) } else { self.text.clone() }
    }
}

fn format_node(node: Node, fragments: &[Fragment]) -> (String, Precedence) {
    let arguments = Vec::from_iter(node.arguments().iter().map(|&id| &fragments[id]));
    let operator = OPERATORS.iter().find(|operator| node.name() == Some(operator.1.name()));
    match (node, operator) {
        (Node::Operand(index), _) => (format!("x{index}"), Precedence::Atom),
        (Node::Constant(bits), _) => (format!("{:?}", f64::from_bits(bits)), Precedence::Atom),
        (Node::Apply(Function::Neg, _), _) => {
            let operand =
                arguments[0].parenthesize_if(arguments[0].precedence <= Precedence::Negation);
            (format!("-{operand}"), Precedence::Negation)
        }
        (_, Some(&(symbol, _, precedence))) => {
            let [lhs, rhs] = [arguments[0], arguments[1]];
            let lhs = lhs.parenthesize_if(lhs.precedence < precedence.max(Precedence::Sum));
            (
                format!("{lhs} {symbol} {}", rhs.parenthesize_if(rhs.precedence <= precedence)),
                precedence,
            )
        }
        _ => {
            let arguments = Vec::from_iter(arguments.iter().map(|argument| &*argument.text));
            (
                format!("{}({})", node.name().unwrap_or_default(), arguments.join(", ")),
                Precedence::Atom,
            )
        }
    }
}

/// Operands are `x0`, `x1` and so on. A value that is used twice is first assigned to `t0`, `t1`.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut use_counts = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(Node::arguments).for_each(|&id| use_counts[id] += 1);
        let (mut fragments, mut variable_count) = (Vec::<Fragment>::new(), 0);
        for (&node, use_count) in self.nodes.iter().zip(use_counts) {
            let (text, precedence) = format_node(node, &fragments);
            let height =
                node.arguments().iter().map(|&id| fragments[id].height + 1).max().unwrap_or(0);
            let mut fragment = Fragment { text, precedence, height };
            if height > 0 && use_count > 1 || height > MAX_HEIGHT && use_count > 0 {
                write!(f, "t{variable_count} = {}; ", fragment.text)?;
                fragment = Fragment {
                    text: format!("t{variable_count}"),
                    precedence: Precedence::Atom,
                    height: 0,
                };
                variable_count += 1;
            }
            fragments.push(fragment);
        }
        f.write_str(fragments.last().map_or("<too large>", |root| &root.text))
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expression({self})")
    }
}
