//! Reads the files that `KERNELS_RECORD` names.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use kernels::Expression;
use kernels_spec::Field;

/// Sorted by field. Values stay strings, since the recording program may define ops that this one
/// does not link.
pub type Tuple = Vec<(Field, String)>;

/// The total of the lines that have one tuple and one formula.
pub struct Miss {
    pub tuple: Tuple,
    pub expression: Option<Expression>,
    pub cost: Cost,
    /// The `file:line` of the first of those lines.
    pub location: String,
    formula: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanoseconds: u64,
    pub calls: u64,
}

/// The misses in the files at `paths`, sorted by tuple.
pub fn read_records(paths: &[PathBuf]) -> Result<Vec<Miss>> {
    let mut misses = Vec::new();
    for path in paths {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        for (line, number) in BufReader::new(file).lines().zip(1..) {
            let format_location = || format!("{}:{number}", path.display());
            line.map_err(Into::into)
                .and_then(|line| add_line(&line, &format_location, &mut misses))
                .with_context(format_location)?;
        }
    }
    Ok(misses)
}

fn add_line(
    line: &str,
    format_location: &dyn Fn() -> String,
    misses: &mut Vec<Miss>,
) -> Result<()> {
    let line = line.trim_start_matches('\u{feff}');
    let (pairs, formula) =
        line.split_once(" formula=").map_or((line, None), |parts| (parts.0, Some(parts.1)));
    let (tuple, cost) = parse_pairs(pairs)?;
    if tuple.is_empty() {
        return Ok(());
    }
    let search_result = misses
        .binary_search_by(|miss| (&miss.tuple, miss.formula.as_deref()).cmp(&(&tuple, formula)));
    if let Err(index) = search_result {
        let (expression, location) = (formula.map(str::parse).transpose()?, format_location());
        let formula = formula.map(str::to_owned);
        misses.insert(index, Miss { tuple, expression, cost: Cost::default(), location, formula });
    }
    let total = &mut misses[search_result.unwrap_or_else(|index| index)].cost;
    total.calls = total.calls.saturating_add(cost.calls);
    total.nanoseconds = total.nanoseconds.saturating_add(cost.nanoseconds);
    Ok(())
}

fn parse_pairs(pairs: &str) -> Result<(Tuple, Cost)> {
    let (mut tuple, mut cost) = (Tuple::new(), Cost::default());
    for token in pairs.split_whitespace() {
        let Some((name, value)) = token.split_once('=') else {
            bail!("expected field=value, found {token:?}")
        };
        let count = || value.parse().with_context(|| format!("expected a count, found {token:?}"));
        match name {
            "calls" => cost.calls = count()?,
            "ns" => cost.nanoseconds = count()?,
            _ => {
                let is_identifier = value
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || "_,".contains(character));
                ensure!(
                    is_identifier,
                    "expected a value of letters, digits, `_` and `,`, found {token:?}"
                );
                let field: Field = name.parse().map_err(anyhow::Error::msg)?;
                tuple.retain(|entry| entry.0 != field);
                tuple.insert(tuple.partition_point(|entry| entry.0 < field), (field, value.into()));
            }
        }
    }
    Ok((tuple, cost))
}
