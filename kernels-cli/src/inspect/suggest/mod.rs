//! `kernels suggest`

mod record;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kernels::Expression;
use kernels_spec::{
    Diagnostics, Field, Key, Name, Source, SpecOp, SymbolTable, UNNAMED_OP, intern_string, limits,
};
use serde_json::json;

use self::record::{Cost, Miss, Tuple, read_records};
use crate::fields::format_spec_entry;
use crate::report::{Report, create_json_object};
use crate::sort::argsort;

/// Leaves room in a spec file for the `[custom]` table and the last comment.
const MAX_ENTRY_BYTES: usize = limits::MAX_FILE_BYTES - 128 * limits::MAX_NAMES;

pub fn suggest(records: &[PathBuf]) -> Result<Report> {
    let misses = read_records(records)?;
    let order = argsort(misses.len(), &|index| u64::MAX - misses[index].cost.nanoseconds);
    let mut spec = SuggestedSpec {
        custom_names: misses.iter().flat_map(list_custom_names).collect(),
        ..SuggestedSpec::default()
    };
    let mut json = Vec::new();
    for miss in order.iter().map(|&index| &misses[index]) {
        let entry = spec.add_miss(miss).with_context(|| miss.location.clone())?;
        let Cost { nanoseconds, calls } = miss.cost;
        let fields = miss.tuple.iter().map(|(field, value)| (field.name(), value.as_str()));
        json.push(json!({
            "tuple": create_json_object(fields),
            "formula": miss.expression.as_ref().map(Expression::to_string),
            "calls": calls,
            "seconds": Duration::from_nanos(nanoseconds).as_secs_f64(),
            "spec_entry": entry,
        }));
    }
    let mut text = format_custom_section(&spec.custom_names) + &spec.entries;
    if spec.omitted_count > 0 {
        text += &format!("# {} more entries exceed the limits of one file.", spec.omitted_count);
    }
    check_spec("the suggested spec", text.clone())?;
    let text = if misses.is_empty() { "# No call went generic.".into() } else { text };
    Ok(Report::new(text, json.into()))
}

#[derive(Default)]
struct SuggestedSpec {
    custom_names: BTreeSet<(Field, String)>,
    ops: Vec<SpecOp>,
    keys: HashSet<Key>,
    entries: String,
    omitted_count: usize,
}

impl SuggestedSpec {
    /// Appends the tables that list `miss` and returns them, or appends a comment if there are none.
    fn add_miss(&mut self, miss: &Miss) -> Result<Option<String>> {
        let op = miss.expression.as_ref().map(|expression| self.create_op(&miss.tuple, expression));
        let kernel_table = format_spec_entry(miss.tuple.iter().map(|(field, value)| match &op {
            Some(op) if *field == Field::Op => (*field, op.name.as_str()),
            _ => (*field, value.as_str()),
        }));
        let op_table = op.as_ref().map(|op| op.format_table() + "\n").unwrap_or_default();
        let tables = format!("{op_table}{kernel_table}");
        let custom_table = format_custom_section(&list_custom_names(miss).collect());

        let time = Duration::from_nanos(miss.cost.nanoseconds);
        let comment = format!("# {} generic calls took {time:.1?}", miss.cost.calls);
        let keys = match (check_spec("its spec entry", custom_table + &tables), &miss.expression) {
            (Ok(keys), _) => keys,
            (Err(diagnostics), None) => return Err(diagnostics.into()),
            // The library runs larger expressions than a spec can define.
            (Err(diagnostics), Some(expression)) => {
                let title = diagnostics.messages()[0].lines().next().unwrap_or_default();
                let reason = title.trim_start_matches("error: ");
                self.append(&format!(
                    "{comment}: {expression}\n# No spec can list them: {reason}\n\n"
                ));
                return Ok(None);
            }
        };
        let new_op = op.filter(|op| self.ops.iter().all(|defined| defined.name != op.name));
        if keys.iter().any(|key| self.keys.contains(key)) {
            self.append(&format!("{comment}, with a tuple that is listed above\n\n"));
        } else if new_op.is_some() && self.ops.len() == limits::MAX_NAMES {
            self.omitted_count += 1;
        } else if self.append(&format!(
            "{comment}\n{}\n",
            if new_op.is_some() { &tables } else { &kernel_table }
        )) {
            self.keys.extend(keys);
            self.ops.extend(new_op);
        }
        Ok(Some(tables))
    }

    /// Returns false if `text` does not fit in the file.
    fn append(&mut self, text: &str) -> bool {
        let fits = self.entries.len() + text.len() <= MAX_ENTRY_BYTES;
        if fits {
            self.entries += text
        } else {
            self.omitted_count += 1
        }
        fits
    }

    /// The op of a miss. It keeps the name in `tuple` unless another op has that, and otherwise gets
    /// one that depends only on `expression`.
    fn create_op(&self, tuple: &Tuple, expression: &Expression) -> SpecOp {
        let recorded = tuple.iter().find(|entry| entry.0 == Field::Op);
        let recorded_name = recorded.map(|entry| entry.1.to_ascii_lowercase());
        let linked_ops = SymbolTable::linked().ops();
        let is_available = |name: &String| {
            name != UNNAMED_OP
                && !self.custom_names.contains(&(Field::Op, name.clone()))
                && self.ops.iter().all(|op| op.name != *name || op.expression == *expression)
        };
        let name = recorded_name.filter(is_available).unwrap_or_else(|| {
            let hash = Name::new(intern_string(&expression.to_string())).code;
            format!("{UNNAMED_OP}_{hash:08x}")
        });
        let linked = linked_ops.iter().find(|op| op.name == name && op.expression == *expression);
        linked.cloned().unwrap_or_else(|| SpecOp::with_numbered_operands(name, expression.clone()))
    }
}

/// The tuples that the spec `text` lists.
fn check_spec(name: &str, text: String) -> Result<Vec<Key>, Diagnostics> {
    let specs = kernels_spec::check(&[Source { name: name.into(), text }])?;
    Ok(specs.iter().flat_map(|spec| &spec.tuples).map(|tuple| tuple.key).collect())
}

/// The op and the reducer of `miss`, if the recording program defines them in Rust.
fn list_custom_names(miss: &Miss) -> impl Iterator<Item = (Field, String)> {
    let is_custom = |(field, name): &&(Field, String)| {
        (*field == Field::Reducer || *field == Field::Op && miss.expression.is_none())
            && SymbolTable::default().codes(None, *field, name).is_err()
    };
    miss.tuple.iter().filter(is_custom).map(|(field, name)| (*field, name.to_ascii_lowercase()))
}

fn format_custom_section(custom_names: &BTreeSet<(Field, String)>) -> String {
    let declare = |field: Field| {
        let names = custom_names.iter().filter(|entry| entry.0 == field).map(|entry| &entry.1);
        let names = Vec::from_iter(names);
        (!names.is_empty()).then(|| format!("{field} = {names:?}\n"))
    };
    let lines: String = [Field::Op, Field::Reducer].into_iter().filter_map(declare).collect();
    if lines.is_empty() { lines } else { format!("[custom]\n{lines}\n") }
}
