//! The arrays that a graph call takes: their names, selectors and files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kernels::graph::Selector;
use kernels_spec::{Field, Key, Selectors, SpecOp, intern_string};

use super::Arguments;
use crate::fields::get_field_value;

/// The flags that name the operands of a built-in op, which uses some of them.
const OPERAND_FLAGS: [&str; 4] = ["lhs", "rhs", "values", "weight"];
pub const LHS: usize = 0;
pub const RHS: usize = 1;
pub const VALUES: usize = 2;
pub const WEIGHT: usize = 3;

/// An array that a call may read, other than `grad_out`.
#[derive(Clone, Copy)]
pub struct Operand {
    pub name: &'static str,
    /// The flag that gives it a file.
    pub flag: &'static str,
    /// `None` if the op does not read it, and for attention's values and weight.
    pub selector: Option<Selector>,
}

impl Operand {
    pub fn get_gradient_name(&self) -> &'static str {
        intern_string(&format!("grad_{}", self.name))
    }
}

/// The operands of `key`, in the order of the operation's inputs. `op` is its op, if that is an
/// expression.
pub fn list_operands(key: Key, op: Option<&SpecOp>) -> Result<Vec<Operand>> {
    let selectors = Selectors::from_code(key.code(Field::Selectors));
    if let Some(SpecOp { operand_names, .. }) = op {
        let count = operand_names.len();
        let selectors =
            selectors.filter(|selectors| selectors.count() == count).with_context(|| {
                format!("the formula has {count} operands, so `selectors=` needs {count} values")
            })?;
        let create_operand = |(name, selector): (&String, _)| Operand {
            name: intern_string(name),
            flag: "input",
            selector: Some(selector),
        };
        return Ok(operand_names.iter().zip(selectors.to_vec()).map(create_operand).collect());
    }
    let [lhs, rhs] = match (get_field_value(key, Field::Op), selectors.map(Selectors::split)) {
        _ if is_attention(key) => [Some(Selector::Src), Some(Selector::Dst)],
        ("edge_softmax", _) | (_, None) => [Some(Selector::Edge), None],
        ("copy_rhs", Some((only, _))) => [None, Some(only)],
        (_, Some((lhs, rhs))) => [Some(lhs), rhs],
    };
    let operands = OPERAND_FLAGS.into_iter().zip([lhs, rhs, None, None]);
    Ok(operands.map(|(name, selector)| Operand { name, flag: name, selector }).collect())
}

pub fn is_attention(key: Key) -> bool {
    matches!(get_field_value(key, Field::Op), "gat" | "gatv2" | "dot_attention")
}

/// The file of each of the first operands, if it has one.
pub fn list_paths(arguments: &Arguments) -> Vec<Option<&Path>> {
    let Arguments { input, lhs, rhs, values, weight, .. } = arguments;
    match input.is_empty() {
        true => [lhs, rhs, values, weight].map(Option::as_deref).into(),
        false => input.iter().map(|path| Some(path.as_path())).collect(),
    }
}

/// Gives `arrays` one element for each of `operand_count` operands.
pub fn resize_arrays<T>(arrays: &mut Vec<Option<T>>, operand_count: usize) -> Result<()> {
    let file_count = arrays.iter().rposition(Option::is_some).map_or(0, |index| index + 1);
    ensure!(
        file_count <= operand_count,
        "this op has at most {operand_count} operands, but operand {file_count} has a file"
    );
    arrays.resize_with(operand_count, || None);
    Ok(())
}
