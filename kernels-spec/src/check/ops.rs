//! Checks `[[op]]` tables.

use super::names::{check_identifier, check_new_value, create_conflict_error};
use crate::diagnostic::Diagnostic;
use crate::expression::Stages;
use crate::parse::{OpTable, SpannedString, map_to_source};
use crate::{Expression, ExpressionError, Field, Selectors, Source, SpecOp, SymbolTable, limits};

/// The ops of the files that are built together.
#[derive(Default)]
pub(super) struct OpScope {
    pub ops: Vec<SpecOp>,
    /// The `file:line` of each of `ops`.
    locations: Vec<String>,
    /// The names of invalid tables. Entries that use one get no diagnostic of their own.
    pub invalid_names: Vec<String>,
}

impl OpScope {
    /// Adds the `tables` of `source`, and returns their distinct ops. A table may repeat an earlier one.
    pub fn declare_ops(
        &mut self,
        source: &Source,
        tables: &[OpTable],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<SpecOp> {
        let (mut file_ops, line_starts) = (Vec::<SpecOp>::new(), source.line_starts());
        for table in tables {
            let Some(op) = check_table(source, table, diagnostics) else {
                self.invalid_names.push(table.name.get_ref().clone());
                continue;
            };
            match self.ops.iter().position(|other| other.code == op.code) {
                None => {
                    let line = line_starts.partition_point(|&start| start <= table.span.start);
                    self.locations.push(format!("{}:{line}", source.name));
                    self.ops.push(op.clone());
                }
                Some(index)
                    if (&self.ops[index].name, &self.ops[index].expression)
                        != (&op.name, &op.expression) =>
                {
                    let (name, location) = (&op.name, &self.locations[index]);
                    let message = format!(
                        "the name `{name}` is taken by the op at {location}; choose another"
                    );
                    diagnostics.push(Diagnostic::new(table.name.span(), message));
                    continue;
                }
                Some(_) => {}
            }
            if file_ops.iter().all(|other| other.name != op.name) {
                file_ops.push(op);
            }
        }
        file_ops
    }
}

fn check_table(
    source: &Source,
    table: &OpTable,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<SpecOp> {
    let name = check_new_value(&SymbolTable::default(), Field::Op, "an op's name", &table.name);
    let name = name.map_err(|diagnostic| diagnostics.push(diagnostic));
    let (operands, formula) = table.definition.as_ref()?;
    let expression =
        check_operands(operands).and_then(|()| check_formula(source, operands, formula));
    let expression = expression.map_err(|diagnostic| diagnostics.push(diagnostic));
    let operand_names = operands.iter().map(|operand| operand.get_ref().clone()).collect();
    Some(SpecOp::new(name.ok()?, operand_names, expression.ok()?))
}

fn check_operands(operands: &[SpannedString]) -> Result<(), Diagnostic> {
    if let Some(extra) = operands.get(Selectors::MAX_COUNT) {
        let (limit, count) = (Selectors::MAX_COUNT, operands.len());
        let message = format!("an op has at most {limit} operands, not {count}; split it");
        return Err(Diagnostic::new(extra.span(), message));
    }
    for (index, operand) in operands.iter().enumerate() {
        let name = operand.get_ref();
        check_identifier("an operand's name", operand)?;
        // `inf` and `nan` are constants.
        if name.parse::<f64>().is_ok() {
            return Err(create_conflict_error(name, operand));
        }
        if operands[..index].iter().any(|earlier| earlier.get_ref() == name) {
            let message = format!("the operand `{name}` is listed twice; rename or remove one");
            return Err(Diagnostic::new(operand.span(), message));
        }
    }
    Ok(())
}

fn check_formula(
    source: &Source,
    operands: &[SpannedString],
    formula: &SpannedString,
) -> Result<Expression, Diagnostic> {
    let to_diagnostic = |ExpressionError { message, span }| {
        let span = span.map_or(formula.span(), |span| map_to_source(&source.text, formula, span));
        Diagnostic::new(span, message)
    };
    let operand_names = Vec::from_iter(operands.iter().map(SpannedString::get_ref));
    let expression = Expression::parse(formula.get_ref(), &operand_names).map_err(to_diagnostic)?;
    let (limit, node_count) = (limits::MAX_FORMULA_NODES, expression.nodes().len());
    if node_count > limit {
        let message = format!(
            "an op has at most {limit} distinct operands, constants and operations, not \
             {node_count}; split it, or run it with no spec"
        );
        return Err(Diagnostic::new(formula.span(), message));
    }
    let is_read = |index| expression.iterate_operands().any(|read| read == index);
    if let Some(index) = (0..operands.len()).find(|&index| !is_read(index)) {
        let name = operand_names[index];
        let message = format!("the formula does not use the operand `{name}`; remove it");
        return Err(Diagnostic::new(operands[index].span(), message));
    }
    Stages::new(&expression.to_form().expression, None).map_err(to_diagnostic)?;
    Ok(expression)
}
