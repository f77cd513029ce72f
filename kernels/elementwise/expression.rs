//! An expression that is validated and compiled for elementwise calls, and each thread's cache of them.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use kernels_spec::expression::{Form, Node};
use kernels_spec::{Family, Key};

use super::formula::MAX_ARITY;
use crate::expression_keys::ExpressionKeys;
use crate::ops::interpreter::Interpreter;
use crate::{Error, Expression, Result};

/// Enough for the expressions of a model, and few enough to search linearly.
const CACHE_CAPACITY: usize = 32;

/// The number of cheap functions that together are slower than a load from a table in memory.
const MIN_COSTLY_FUNCTION_COUNT: usize = 8;

thread_local! {
    /// The newest first.
    static CACHE: RefCell<VecDeque<Arc<CompiledExpression>>> = const { RefCell::new(VecDeque::new()) };
}

/// Everything that a call derives from its expression alone.
pub(super) struct CompiledExpression {
    /// The caller's expression, which is its key in the cache.
    source: Expression,
    /// The number of operands of a call, including any that the expression does not read.
    pub arity: usize,
    /// What every path evaluates, so that expressions of one form share their kernels.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub form: Form,
    /// The formula of `form`, which identifies its specializations.
    pub canonical_text: String,
    pub keys: ExpressionKeys,
    pub is_costly: bool,
    /// The generic path's program. Its operands are in canonical order.
    pub interpreter: Interpreter,
    /// `form.operands`, followed by the indices of the operands that the expression does not read.
    operand_order: Vec<usize>,
}

impl CompiledExpression {
    /// Compiles `expression`, unless this thread has recently done so.
    #[inline(never)]
    pub fn get_or_compile(expression: &Expression) -> Result<Arc<Self>> {
        // During thread shutdown the cache may already be destroyed.
        let cached = CACHE.try_with(|cache| {
            cache.borrow().iter().find(|compiled| compiled.source == *expression).cloned()
        });
        if let Ok(Some(compiled)) = cached {
            return Ok(compiled);
        }
        let compiled = Arc::new(Self::new(expression)?);
        let _ = CACHE.try_with(|cache| {
            let mut cache = cache.borrow_mut();
            cache.truncate(CACHE_CAPACITY - 1);
            cache.push_front(compiled.clone());
        });
        Ok(compiled)
    }

    fn new(expression: &Expression) -> Result<Self> {
        let arity = expression.operand_count();
        if arity > MAX_ARITY {
            let argument = "operands of an elementwise expression";
            return Err(Error::Limit { argument, limit: MAX_ARITY, found: arity });
        }
        expression.check()?;
        let mut functions = Vec::new();
        for node in expression.nodes() {
            match node {
                Node::Operand(_) | Node::Constant(_) => {}
                Node::Apply(function, _) => functions.push(function),
                _ => {
                    let found = format!("`{}`", node.name().unwrap_or_default());
                    return Err(Error::invalid("expression", "only elementwise functions", found));
                }
            }
        }

        let form = expression.to_form();
        let unused_operands = (0..arity).filter(|index| !form.operands.contains(index));
        Ok(Self {
            source: expression.clone(),
            arity,
            canonical_text: form.expression.to_string(),
            keys: ExpressionKeys::new(&form, |_| Key::new(Family::Elementwise)),
            is_costly: functions.len() >= MIN_COSTLY_FUNCTION_COUNT
                || functions.iter().any(|function| function.is_costly()),
            interpreter: Interpreter::new(&form.expression),
            operand_order: form.operands.iter().copied().chain(unused_operands).collect(),
            form,
        })
    }

    /// Permutes the first `arity` of `items`, one for each operand, from the caller's order into the
    /// canonical order.
    #[inline]
    pub fn permute_operands<T: Copy>(&self, items: &mut [T]) {
        let original: [T; MAX_ARITY] =
            std::array::from_fn(|index| items[index.min(self.arity - 1)]);
        for (item, &index) in items.iter_mut().zip(&self.operand_order) {
            *item = original[index];
        }
    }
}
