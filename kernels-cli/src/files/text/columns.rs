//! Assigns the columns of an edge list to the source, destination and weight.

use super::fields::{Row, Separator, is_number, parse_digits};
use super::number::Number;
use crate::files::Metadata;
use crate::files::error::{ParseError, bail};
use crate::files::names::{Role, classify_name, normalize_name};

pub(super) const MAX_COLUMNS: usize = 256;

/// Shorter runs of ascending values are too likely by chance to identify a time or a row index.
const MIN_RUN_LENGTH: usize = 8;

pub(super) struct Columns {
    pub source: usize,
    pub destination: usize,
    pub weight: Option<usize>,
    /// A column such as Gephi's `Type`, and its values that mark an undirected edge.
    pub direction: Option<(usize, &'static [&'static str])>,
    /// Includes the columns that are ignored.
    pub count: usize,
}

impl Columns {
    /// Source, destination, weight and time, in that order. `sample` is the first data rows.
    pub fn from_positions(
        sample: &[Row],
        separator: Separator,
        metadata: &mut Metadata,
    ) -> Result<Self, ParseError> {
        let count = sample[0].fields.len();
        match sample[0].fields[..] {
            [_, _] | [_, _, _] => {}
            [_, _, _, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]] => {
                check_time_column(sample, separator)?;
                metadata.unused.push("time (column 4)".into());
            }
            _ => bail!(
                "expected 2 to 4 columns (source, destination, weight, numeric time), found \
                 {count}; start the row with # if it is not an edge, or add a header that names \
                 src, dst and weight"
            ),
        }
        let weight = (count >= 3).then_some(2);
        Ok(Self { source: 0, destination: 1, weight, direction: None, count })
    }

    /// A column with an unknown name gets a role only where no other assignment is possible.
    pub fn from_header(
        header: &[&[u8]],
        sample: &[Row],
        metadata: &mut Metadata,
    ) -> Result<Self, ParseError> {
        let count = header.len();
        if count > MAX_COLUMNS {
            bail!("an edge list has at most {MAX_COLUMNS} columns, not {count}");
        }
        let names: Vec<_> = header.iter().map(|name| String::from_utf8_lossy(name)).collect();
        let stems: Vec<_> = header.iter().map(|name| normalize_name(name)).collect();
        let get_role = |column: usize| match classify_name(header[column]) {
            Role::Metadata if count == 2 && stems[column] == "id" => Role::Unknown,
            Role::Unknown | Role::Attribute if has_real_values(sample, column) => Role::Quantity,
            Role::Unknown | Role::Attribute if column >= 2 && has_only_text(sample, column) => {
                Role::Metadata
            }
            role => role,
        };
        let roles: Vec<_> = (0..count).map(get_role).collect();
        let assign_roles = || {
            let endpoints = assign_endpoints(&roles, &stems)?;
            let mut candidates = find_columns(&roles, Role::Weight);
            if candidates.is_empty() {
                candidates.extend((0..count).filter(|column| {
                    !endpoints.contains(column)
                        && !matches!(roles[*column], Role::Metadata | Role::RowIndex)
                }));
            }
            (candidates.len() <= 1).then(|| (endpoints, candidates.pop()))
        };
        let Some(([source, destination], candidate)) = assign_roles() else {
            bail!(
                "cannot tell the source, destination and weight from the header {:?}; name the \
                 columns src, dst and weight, or start the row with # if it is a title",
                names.join(",")
            )
        };
        let weight =
            candidate.filter(|&column| matches!(roles[column], Role::Weight | Role::Quantity));
        let direction = stems.iter().enumerate().rev().filter_map(|(column, stem)| {
            let values: &[&str] = match &stem[..] {
                "type" | "direction" => &["undirected", "mutual"],
                "directed" | "isdirected" => &["false", "no", "0"],
                "undirected" | "isundirected" => &["true", "yes", "1"],
                _ => return None,
            };
            Some((column, values))
        });
        // A `type` column may as well hold relation names.
        let direction = direction.min_by_key(|&(column, _)| stems[column] == "type");

        let used = [Some(source), Some(destination), weight, direction.map(|(column, _)| column)];
        for column in (0..count).filter(|&column| !used.contains(&Some(column))) {
            if candidate == Some(column) {
                metadata.weight_candidates.push(names[column].to_string());
            }
            if roles[column] != Role::RowIndex {
                metadata.unused.push(names[column].to_string());
            }
        }
        Ok(Self { source, destination, weight, direction, count })
    }
}

fn find_columns(roles: &[Role], role: Role) -> Vec<usize> {
    (0..roles.len()).filter(|&column| roles[column] == role).collect()
}

fn assign_endpoints(roles: &[Role], stems: &[String]) -> Option<[usize; 2]> {
    let find_named = |exact, qualified| {
        let columns = find_columns(roles, exact);
        if columns.is_empty() { find_columns(roles, qualified) } else { columns }
    };
    let sources = find_named(Role::Source, Role::QualifiedSource);
    let destinations = find_named(Role::Destination, Role::QualifiedDestination);
    let endpoints = match (&sources[..], &destinations[..], &find_columns(roles, Role::Unknown)[..])
    {
        (&[source], &[destination], _) => return Some([source, destination]),
        (&[source], [], &[destination]) | ([], &[destination], &[source]) => [source, destination],
        ([], [], &[source, destination]) if !is_descending(&stems[source], &stems[destination]) => {
            [source, destination]
        }
        _ => return None,
    };
    // An inferred endpoint must not follow a column that could be the real one.
    let could_be_endpoint =
        |role: &Role| matches!(role, Role::Quantity | Role::Metadata | Role::Attribute);
    (!roles[..endpoints[0].max(endpoints[1])].iter().any(could_be_endpoint)).then_some(endpoints)
}

/// Whether two names are a pair such as `v,u` or `id2,id1`, which may put the destination first.
fn is_descending(first: &str, second: &str) -> bool {
    let ([first_prefix @ .., first], [second_prefix @ .., second]) =
        (first.as_bytes(), second.as_bytes())
    else {
        return false;
    };
    first_prefix == second_prefix && first.checked_sub(*second) == Some(1)
}

/// Whether a column holds attribute dictionaries, or numbers that are not written as node ids.
fn has_real_values(sample: &[Row], column: usize) -> bool {
    sample.iter().any(|row| {
        let Some(&field) = row.fields.get(column) else { return false };
        let is_integer = |field: &&[u8]| parse_digits(field).is_some();
        let has_integer_ids = row.fields.iter().filter(|field| is_integer(field)).count() >= 2;
        let is_id = is_integer(&field)
            || (column < 2 || !has_integer_ids) && i64::parse_token(field) >= Some(0);
        field.starts_with(b"{") || is_number(field) && !is_id
    })
}

fn has_only_text(sample: &[Row], column: usize) -> bool {
    let mut fields = sample.iter().filter_map(|row| row.fields.get(column));
    fields.all(|field| field.first().is_none_or(u8::is_ascii_alphabetic))
}

/// Fails if four columns without a header have another plausible meaning.
fn check_time_column(sample: &[Row], separator: Separator) -> Result<(), ParseError> {
    let rows: Vec<[&[u8]; 4]> =
        sample.iter().filter_map(|row| row.fields[..].try_into().ok()).collect();
    // Dates as YYYYMMDD, and Unix times in seconds or milliseconds.
    let is_timestamp = |field: &[u8]| {
        f64::parse_token(field).is_none_or(|time| {
            [1.9e7..2.1e7, 1e8..4.2e9, 1e11..4.2e12].iter().any(|range| range.contains(&time))
        })
    };
    if rows.iter().all(|row| is_timestamp(row[3])) {
        return Ok(());
    }
    let times: Option<Vec<_>> = rows.iter().map(|row| parse_digits(row[3])).collect();
    let is_ascending =
        times.as_ref().is_some_and(|times| times.is_sorted() && times.first() < times.last());
    let has_integer_weights =
        rows.iter().all(|row| parse_digits(row[2].strip_prefix(b"-").unwrap_or(row[2])).is_some());
    let has_row_index = |first_index: u64| {
        rows.len() >= if times.is_some() { MIN_RUN_LENGTH } else { 2 }
            && rows
                .iter()
                .zip(first_index..)
                .all(|(row, index)| parse_digits(row[0]) == Some(index))
    };
    let alternative = if !has_integer_weights {
        return Ok(());
    } else if separator == Separator::Byte(b',')
        && times.is_some()
        && !(is_ascending && rows.len() >= MIN_RUN_LENGTH)
    {
        "a weight with a decimal comma or thousands separator"
    } else if !is_ascending && (has_row_index(0) || has_row_index(1)) {
        "the destination and weight, after a row index"
    } else {
        return Ok(());
    };
    bail!(
        "columns 3 and 4 could be a weight and a time, or {alternative}; add a header such as \
         src,dst,weight,time"
    )
}
