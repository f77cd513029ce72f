//! The op of a call that is an expression: one that a spec defines, or that `--formula` gives.

use anyhow::{Context, Result, ensure};
use clap::Args;
use kernels::Expression;
use kernels_spec::{Field, Filter, Key, Name, SpecOp, SymbolTable, UNNAMED_OP};

#[derive(Args)]
pub struct FormulaArgs {
    /// An expression of the operands x0, x1 and so on, in place of `op=`
    #[arg(long, allow_hyphen_values = true)]
    formula: Option<Expression>,
}

impl FormulaArgs {
    /// Sets the op of `filter`, if there is a formula.
    pub fn add_to_filter(&self, filter: &mut Filter) -> Result<()> {
        if self.formula.is_some() {
            let code = Name::new(UNNAMED_OP).code;
            let op_codes = filter.or(Field::Op, code).codes(Field::Op);
            ensure!(op_codes == [code], "--formula replaces `op=`; give one of them");
        }
        Ok(())
    }

    /// The op of `key`, unless it is built in or defined in Rust.
    pub fn find_op(&self, key: Key) -> Result<Option<SpecOp>> {
        if !key.has(Field::Op, UNNAMED_OP) {
            return Ok(SymbolTable::linked().find_op(key).cloned());
        }
        let formula = self.formula.clone().context("op=expression needs --formula")?;
        Ok(Some(SpecOp::with_numbered_operands(UNNAMED_OP.into(), formula)))
    }
}
