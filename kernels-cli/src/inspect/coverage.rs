//! `kernels coverage`

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kernels::registry;
use kernels_spec::{DType, Family, Field, Filter, Key, Selector, Selectors, SymbolTable};
use serde_json::json;

use super::merged_table::format_merged_table;
use crate::fields::FieldArgs;
use crate::report::Report;

const LEGEND: &str =
    "all: every valid tuple is specialized   n/m: n of m are   .: none is   blank: none is valid";

#[derive(Clone, Copy, Default)]
struct Count {
    specialized: usize,
    valid: usize,
}

impl Count {
    fn format(self) -> String {
        match self {
            Self { valid: 0, .. } => String::new(),
            Self { specialized: 0, .. } => ".".into(),
            Self { specialized, valid } if specialized == valid => "all".into(),
            Self { specialized, valid } => format!("{specialized}/{valid}"),
        }
    }
}

/// The valid tuples that pass `filter`. For an op with too many selectors to enumerate, one key stands
/// for all of them.
fn count_tuples(family: Family, filter: &Filter) -> Vec<(Key, Count)> {
    let symbols = SymbolTable::linked();
    let count_one =
        |key| (key, Count { specialized: registry::lookup(key).is_some().into(), valid: 1 });
    let mut counts = Vec::from_iter(symbols.tuples(family, filter).into_iter().map(count_one));
    if family != Family::Graph || !filter.codes(Field::Selectors).is_empty() {
        return counts;
    }
    let mut operand_counts = BTreeSet::new();
    operand_counts.extend(symbols.ops().iter().map(|op| op.operand_names.len()));
    for &operand_count in operand_counts.range(SymbolTable::MAX_ENUMERATED_OPERANDS + 1..) {
        let code =
            Selectors::from_slice(&vec![Selector::Src; operand_count]).map_or(0, Selectors::code);
        let mut specialized_counts = HashMap::new();
        for specialization in registry::all() {
            *specialized_counts
                .entry(specialization.key().with(Field::Selectors, code))
                .or_default() += 1;
        }
        let valid = Selector::ALL.len().pow(operand_count as u32);
        for key in symbols.tuples(family, filter.clone().or(Field::Selectors, code)) {
            let specialized = specialized_counts.get(&key).copied().unwrap_or(0);
            counts.push((key, Count { specialized, valid }));
        }
    }
    counts
}

pub fn coverage(fields: &FieldArgs) -> Result<Report> {
    let (filter, symbols) = (fields.filter()?, SymbolTable::linked());
    let (mut text, mut records) = (String::new(), Vec::new());
    for &family in Family::ALL {
        let ops = symbols.values(Some(family), Field::Op);
        let mut counts = vec![[Count::default(); DType::ALL.len()]; ops.len()];
        for (key, Count { specialized, valid }) in count_tuples(family, &filter) {
            if let Some(op_index) = ops.iter().position(|op| op.1 == key.code(Field::Op))
                && let Some(dtype) = DType::from_code(key.code(Field::Dtype))
            {
                let count = &mut counts[op_index][dtype as usize];
                count.valid += valid;
                count.specialized += specialized;
            }
        }
        let mut columns = Vec::new();
        for &dtype in DType::ALL {
            let cells = Vec::from_iter(counts.iter().map(|row| row[dtype as usize].format()));
            columns.push((dtype.name(), cells));
        }
        for (&(name, _), row) in ops.iter().zip(&counts) {
            for (dtype, &Count { specialized, valid }) in DType::ALL.iter().zip(row) {
                if valid > 0 {
                    records.push(json!({
                        "family": family.name(), "op": name, "dtype": dtype.name(),
                        "specialized": specialized, "valid": valid,
                    }));
                }
            }
        }
        let op_names = Vec::from_iter(ops.iter().map(|op| op.0));
        text += &format_merged_table(family.name(), &op_names, columns);
    }
    Ok(Report::new(
        text + if records.is_empty() { "no valid tuple has these fields" } else { LEGEND },
        records.into(),
    ))
}
