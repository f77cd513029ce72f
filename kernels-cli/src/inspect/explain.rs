//! `kernels explain`

use anyhow::Result;
use kernels::Explanation;
use kernels::registry::{self, Specialization};
use kernels_spec::{Field, Key, SymbolTable, UNNAMED_OP};
use serde_json::{Value, json};

use crate::fields::{
    FieldArgs, describe_tuple, fields_to_json, format_location, format_spec_entry, get_field_value,
    op_to_json, specialization_to_json,
};
use crate::report::{Report, format_labeled};
use crate::sort::argsort;

const NEAREST_COUNT: usize = 3;

pub fn explain(fields: &FieldArgs) -> Result<Report> {
    let key = fields.key()?;
    let explanation = registry::explain(key);
    let mut json = explanation_to_json(&explanation);
    let mut lines = describe_tuple(key);
    lines.extend([("path", explanation.path.to_string()), ("reason", explanation.reason.into())]);
    lines.push(match key.is_cuda() {
        true => ("compiled", "on first use, listed or not; `kernels warm` does it ahead".into()),
        false => ("simd", explanation.simd.to_string()),
    });
    let mut entry = None;
    let (loops, nearest) = match explanation.specialization {
        Some(specialization) => {
            lines.push(("spec", format_location(&specialization)));
            (specialization.loops(), Vec::new())
        }
        None if key.has(Field::Op, UNNAMED_OP) => {
            let fix = "`kernels suggest` writes its `[[op]]` table from a KERNELS_RECORD file";
            lines.push(("formula", format!("any that no spec defines; {fix}")));
            (Vec::new(), Vec::new())
        }
        None => {
            let symbols = SymbolTable::linked();
            let op_table = symbols.find_op(key).map(|op| op.format_table() + "\n");
            entry = Some(op_table.unwrap_or_default() + &format_spec_entry(symbols.get_names(key)));
            (Vec::new(), find_nearest(key))
        }
    };
    lines.extend(label_first_value("loops", loops.iter().cloned()));
    lines.extend(label_first_value(
        "nearest",
        nearest.iter().map(|candidate| {
            format!(
                "with {}  {}",
                format_differences(key, candidate.key()).join(" "),
                format_location(candidate)
            )
        }),
    ));

    let mut text = format_labeled(lines);
    if let Some(entry) = &entry {
        text +=
            &format!("\nTo specialize it, add this to a file in specs/ and rebuild:\n\n{entry}");
    }
    json["loops"] = json!(loops);
    json["nearest"] = nearest.iter().map(specialization_to_json).collect();
    json["spec_entry"] = json!(entry);
    Ok(Report::new(text, json))
}

pub fn explanation_to_json(explanation: &Explanation) -> Value {
    let specialization = explanation.specialization;
    json!({
        "tuple": fields_to_json(explanation.key),
        "definition": SymbolTable::linked().find_op(explanation.key).map(op_to_json),
        "path": explanation.path.to_string(),
        "reason": explanation.reason,
        "simd": (!explanation.key.is_cuda()).then(|| explanation.simd.to_string()),
        "file": specialization.map(|specialization| specialization.file()),
        "line": specialization.map(|specialization| specialization.line()),
    })
}

/// Pairs the first of `values` with `label`, and the others with an empty label.
fn label_first_value(
    label: &str,
    values: impl Iterator<Item = String>,
) -> impl Iterator<Item = (&str, String)> {
    std::iter::once(label).chain(std::iter::repeat("")).zip(values)
}

/// The specializations of the same family that differ in the fewest fields.
fn find_nearest(key: Key) -> Vec<Specialization> {
    let mut candidates = registry::all();
    candidates.retain(|candidate| candidate.key().code(Field::Family) == key.code(Field::Family));
    let count_differences = |index: usize| {
        let candidate = candidates[index].key();
        Field::ALL.iter().filter(|&&field| candidate.code(field) != key.code(field)).count() as u64
    };
    let order = argsort(candidates.len(), &count_differences);
    order.into_iter().take(NEAREST_COUNT).map(|index| candidates[index]).collect()
}

fn format_differences(from: Key, to: Key) -> Vec<String> {
    let changed = Field::ALL.iter().filter(|&&field| from.code(field) != to.code(field));
    changed.map(|&field| format!("{field}={}", get_field_value(to, field))).collect()
}
