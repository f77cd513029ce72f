//! Parses formulas. The grammar is closed: no text of a formula reaches generated code.
//!
//! ```text
//! formula    = { name "=" comparison ";" } comparison
//! comparison = sum [ ("<" | "<=" | ">" | ">=" | "==" | "!=") sum ]
//! sum        = product { ("+" | "-") product }
//! product    = unary { ("*" | "/") unary }
//! unary      = "-" unary | atom [ "**" unary ]
//! atom       = number | name | name "(" comparison { "," comparison } ")" | "(" comparison ")"
//! ```

use std::ops::Range;
use std::str::FromStr;

use super::builder::Builder;
use super::error::ExpressionError;
use super::function::Function;
use super::node::{Node, NodeId};
use super::syntax::{OPERATORS, Precedence};
use super::value::Expression;
use crate::NameError;

type Result<T> = std::result::Result<T, ExpressionError>;

/// The most parentheses, calls, signs and powers that enclose one value.
const MAX_DEPTH: usize = 64;

impl Expression {
    /// The longest formula, in bytes.
    pub const MAX_FORMULA_BYTES: usize = 1 << 15;

    /// Parses `formula`, in which operand `i` is called `operand_names[i]`.
    pub fn parse(formula: &str, operand_names: &[impl AsRef<str>]) -> Result<Self> {
        let mut parser = Parser {
            formula,
            position: 0,
            depth: 0,
            builder: Builder::default(),
            variables: Vec::new(),
        };
        if formula.len() > Self::MAX_FORMULA_BYTES {
            let message =
                format!("a formula has at most {} bytes; split it", Self::MAX_FORMULA_BYTES);
            return Err(ExpressionError::new(message).with_span(0..0));
        }
        if operand_names.len() > Self::MAX_OPERANDS {
            let message =
                format!("a formula has at most {} operands; split it", Self::MAX_OPERANDS);
            return Err(ExpressionError::new(message).with_span(0..0));
        }
        for (index, name) in operand_names.iter().enumerate() {
            parser.variables.push((name.as_ref(), parser.builder.push(Node::Operand(index))));
        }
        let root = parser.parse_formula()?;
        let expression = Self::from_builder(&parser.builder, root);
        expression.check().map_err(|error| error.with_span(0..formula.len()))?;
        Ok(expression)
    }
}

/// Parses a formula over the operands `x0`, `x1` and so on.
impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(formula: &str) -> Result<Self> {
        Self::parse(
            formula,
            &Vec::from_iter((0..Self::MAX_OPERANDS).map(|index| format!("x{index}"))),
        )
    }
}

struct Parser<'a> {
    formula: &'a str,
    position: usize,
    depth: usize,
    builder: Builder,
    /// The operands, then the assigned names.
    variables: Vec<(&'a str, NodeId)>,
}

impl<'a> Parser<'a> {
    /// Skips whitespace, and returns the rest of the formula.
    fn peek(&mut self) -> &'a str {
        let rest = self.formula[self.position..].trim_start();
        self.position = self.formula.len() - rest.len();
        rest
    }

    fn consume(&mut self, symbol: &str) -> bool {
        let is_next = self.peek().starts_with(symbol);
        self.position += if is_next { symbol.len() } else { 0 };
        is_next
    }

    /// Consumes the name or number that comes next, which may be empty.
    fn consume_word(&mut self) -> (&'a str, Range<usize>) {
        let (rest, start) = (self.peek(), self.position);
        let is_number = rest.starts_with(|first: char| first.is_ascii_digit() || first == '.');
        let is_part = |&(index, character): &(usize, char)| match character {
            '.' => is_number,
            '+' | '-' => is_number && rest[..index].ends_with(['e', 'E']),
            _ => character.is_ascii_alphanumeric() || character == '_',
        };
        self.position += rest.char_indices().take_while(is_part).count();
        (&self.formula[start..self.position], start..self.position)
    }

    fn create_mismatch_error(&mut self, expected: &str) -> ExpressionError {
        let next = self.peek().chars().next();
        let message = match next {
            None => format!("expected {expected}, found the end of the formula"),
            Some('^') => "`^` is not an operator; write `pow(x, y)` or `x ** y`".to_owned(),
            Some('.') => "a formula has no methods; write `relu(x)` for `x.relu()`".to_owned(),
            Some('[') => {
                "a formula has no indexing; the selectors choose each operand's row".to_owned()
            }
            Some(found) => format!("expected {expected}, found `{}`", found.escape_debug()),
        };
        ExpressionError::new(message)
            .with_span(self.position..self.position + next.map_or(0, char::len_utf8))
    }

    fn parse_formula(&mut self) -> Result<NodeId> {
        loop {
            let (name, span) = self.consume_word();
            if name.is_empty()
                || name.parse::<f64>().is_ok()
                || self.consume("==")
                || !self.consume("=")
            {
                self.position = span.start;
                break;
            }
            if self.variables.iter().any(|variable| variable.0 == name) {
                return Err(ExpressionError::new(format!(
                    "the name `{name}` is taken; choose another"
                ))
                .with_span(span));
            }
            let value = self.parse_binary(Precedence::Comparison)?;
            if !self.consume(";") {
                return Err(self.create_mismatch_error("`;` and then the result"));
            }
            self.variables.push((name, value));
        }
        let root = self.parse_binary(Precedence::Comparison)?;
        if self.peek().is_empty() {
            Ok(root)
        } else {
            Err(self.create_mismatch_error("an operator"))
        }
    }

    /// Parses a chain of operators of `precedence`.
    fn parse_binary(&mut self, precedence: Precedence) -> Result<NodeId> {
        let parse_argument = |parser: &mut Self| match precedence {
            Precedence::Comparison => parser.parse_binary(Precedence::Sum),
            Precedence::Sum => parser.parse_binary(Precedence::Product),
            _ => parser.parse_unary(),
        };
        let mut value = parse_argument(self)?;
        for count in 0.. {
            let mut operators = OPERATORS.iter().filter(|operator| operator.2 == precedence);
            let Some(&(symbol, function, _)) = operators.find(|operator| self.consume(operator.0))
            else {
                break;
            };
            if precedence == Precedence::Comparison && count > 0 {
                let error =
                    ExpressionError::new("comparisons do not chain; write `(a < b) * (b < c)`");
                return Err(error.with_span(self.position - symbol.len()..self.position));
            }
            let rhs = parse_argument(self)?;
            value = self.builder.apply(function, &[value, rhs]);
        }
        Ok(value)
    }

    fn parse_unary(&mut self) -> Result<NodeId> {
        let span = self.position..self.position;
        // Folded constants and unused operands are in the builder too.
        if self.builder.nodes.len() > 2 * Expression::MAX_NODES {
            return Err(Expression::create_size_error().with_span(span));
        }
        if self.depth == MAX_DEPTH {
            let message = format!(
                "nesting is at most {MAX_DEPTH} deep; assign a part first, as in `d = a - b; d * d`"
            );
            return Err(ExpressionError::new(message).with_span(span));
        }
        self.depth += 1;
        let value = if self.consume("-") {
            let argument = self.parse_unary()?;
            self.builder.apply(Function::Neg, &[argument])
        } else {
            let base = self.parse_atom()?;
            let exponent = self.consume("**").then(|| self.parse_unary()).transpose()?;
            exponent.map_or(base, |exponent| self.builder.apply(Function::Pow, &[base, exponent]))
        };
        self.depth -= 1;
        Ok(value)
    }

    fn parse_atom(&mut self) -> Result<NodeId> {
        if self.consume("(") {
            let value = self.parse_binary(Precedence::Comparison)?;
            return if self.consume(")") {
                Ok(value)
            } else {
                Err(self.create_mismatch_error("`)`"))
            };
        }
        let (word, span) = self.consume_word();
        if word.is_empty() {
            return Err(self.create_mismatch_error("a name, a number or `(`"));
        }
        let is_name = word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        if is_name && self.consume("(") {
            let mut arguments = vec![self.parse_binary(Precedence::Comparison)?];
            while self.consume(",") {
                arguments.push(self.parse_binary(Precedence::Comparison)?);
            }
            if !self.consume(")") {
                return Err(self.create_mismatch_error("`,` or `)`"));
            }
            return self.builder.call(word, &arguments).map_err(|error| error.with_span(span));
        }
        if let Some(&(_, id)) = self.variables.iter().find(|variable| variable.0 == word) {
            return Ok(id);
        }
        let error = match word.parse() {
            Ok(value) => return Ok(self.builder.push_constant(value)),
            Err(_) if is_name => ExpressionError::new(NameError::unknown(
                "operand",
                word,
                self.variables.iter().map(|variable| variable.0),
            )),
            Err(_) => ExpressionError::new(format!(
                "`{word}` is not a number; write one such as `0.5` or `1e-3`"
            )),
        };
        Err(error.with_span(span))
    }
}
