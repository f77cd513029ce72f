//! `kernels list`

use std::collections::BTreeMap;

use anyhow::Result;
use kernels::registry::{self, Specialization};
use kernels_spec::{Field, SymbolTable};

use crate::fields::{FieldArgs, format_location, format_op, specialization_to_json};
use crate::report::{MAX_WIDTH, Report, indent_continuations, wrap_text};

/// Up to this many tuples, every value of a field is named.
const MAX_DETAILED_TUPLES: usize = 200;
/// Otherwise a row names at most this many values of a field, or else gives their count.
const MAX_LISTED_VALUES: usize = 7;
/// The width of the tuple count and the space after it.
const INDENT: usize = 8;

pub fn list(fields: &FieldArgs, all: bool) -> Result<Report> {
    let filter = fields.filter()?;
    let mut matches = registry::all();
    matches.retain(|specialization| filter.matches(specialization.key()));

    let format_tuple =
        |tuple: &Specialization| format!("{}  {}\n", tuple.key(), format_location(tuple));
    let is_detailed = matches.len() <= MAX_DETAILED_TUPLES;
    let mut text: String = match all {
        true => matches.iter().map(format_tuple).collect(),
        false => merge_entries(&matches).iter().map(|row| row.format(is_detailed)).collect(),
    };
    for op in SymbolTable::linked().ops() {
        if matches.iter().any(|specialization| specialization.key().code(Field::Op) == op.code) {
            text += &(indent_continuations(&wrap_text(&format_op(op), MAX_WIDTH - INDENT), INDENT)
                + "\n");
        }
    }
    let loop_count = registry::loops(&matches).len();
    text += &format!("{} tuples, sharing {loop_count} loops", matches.len());
    if let cuda_count @ 1.. =
        matches.iter().filter(|specialization| specialization.key().is_cuda()).count()
    {
        text += &format!("; {cuda_count} are for CUDA, and compiled on first use");
    }
    if !all && matches.len() > 1 {
        text += "\n<n> stands for n values. Name some fields to see fewer, or pass --all for a line each.";
    }
    Ok(Report::new(text, matches.iter().map(specialization_to_json).collect()))
}

/// The tuples of one or more spec entries.
struct Row<'a> {
    entries: Vec<&'a [Specialization]>,
    /// The values that each of `Field::ALL` takes among them.
    values: Vec<Vec<&'static str>>,
}

/// A row for each spec entry. Entries of a family that differ in at most one field share a row.
fn merge_entries(tuples: &[Specialization]) -> Vec<Row<'_>> {
    let mut rows = Vec::<Row>::new();
    for entry in tuples.chunk_by(|a, b| (a.file(), a.line()) == (b.file(), b.line())) {
        let mut row = Row::new(vec![entry]);
        let mut index = rows.len();
        // A merged row may in turn match an earlier one.
        while let Some(found) = rows.iter().position(|other| other.can_merge(&row)) {
            row = Row::new([rows.remove(found).entries, row.entries].concat());
            index = found.min(index);
        }
        rows.insert(index.min(rows.len()), row);
    }
    rows
}

impl<'a> Row<'a> {
    fn new(entries: Vec<&'a [Specialization]>) -> Self {
        let values = Field::ALL.iter().map(|&field| list_values(&entries, field)).collect();
        Self { entries, values }
    }

    fn can_merge(&self, other: &Self) -> bool {
        let family = Field::Family as usize;
        let difference_count =
            self.values.iter().zip(&other.values).filter(|(a, b)| a != b).count();
        self.values[family] == other.values[family] && difference_count <= 1
    }

    fn format(&self, is_detailed: bool) -> String {
        let mut words = Vec::new();
        for (&field, names) in Field::ALL.iter().zip(&self.values) {
            words.push(match names.len() {
                0 => continue,
                _ if matches!(field, Field::Family | Field::Device) => names.join("|"),
                count if count > MAX_LISTED_VALUES && !is_detailed => format!("{field}=<{count}>"),
                _ => format!("{field}={}", names.join("|")),
            });
        }
        for entries in self.entries.chunk_by(|a, b| a[0].file() == b[0].file()) {
            let lines = Vec::from_iter(entries.iter().map(|entry| entry[0].line().to_string()));
            words.push(format!("{}:{}", entries[0][0].file(), lines.join(",")));
        }
        let tuple_count: usize = self.entries.iter().map(|entry| entry.len()).sum();
        let text = wrap_text(&words.join(" "), MAX_WIDTH - INDENT);
        format!("{tuple_count:>0$}  {1}\n", INDENT - 2, indent_continuations(&text, INDENT))
    }
}

fn list_values(entries: &[&[Specialization]], field: Field) -> Vec<&'static str> {
    let (symbols, mut keys) = (SymbolTable::linked(), BTreeMap::new());
    keys.extend(
        entries.iter().copied().flatten().map(|tuple| (tuple.key().code(field), tuple.key())),
    );
    match field {
        // Their codes are hashes, which have no meaningful order.
        Field::Op | Field::Reducer => {
            let known = symbols.values(None, field).into_iter();
            known.filter(|value| keys.contains_key(&value.1)).map(|value| value.0).collect()
        }
        _ => keys.into_values().filter_map(|key| symbols.get_name(key, field)).collect(),
    }
}
