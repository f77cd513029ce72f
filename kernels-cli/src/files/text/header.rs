//! Finds the header among the lines above the first edge.

use super::fields::{COMMENT_HINT, Row, Separator, is_number, strip_comment};
use super::lines::Line;
use crate::files::error::{ParseError, bail, quote_bytes};
use crate::files::names::{Role, classify_name, is_listed, is_node_id_name, normalize_name};

/// Fails instead of skipping a row that could be a damaged edge.
pub(super) fn find_header<'a>(
    preamble: &[Line<'a>],
    separator: Separator,
    column_count: usize,
) -> Result<Option<Row<'a>>, ParseError> {
    let split = |line: &Line<'a>| separator.split_trimmed(line.bytes);
    let has_number = |line: &Line<'a>| split(line).into_iter().any(is_number);
    let could_be_edge = |line: &Line<'a>| {
        let field_count = split(line).len();
        field_count == column_count && !is_title(line, separator)
            || (field_count < column_count && has_number(line))
    };
    let titles: Vec<_> =
        preamble.iter().copied().filter(|line| strip_comment(line).is_none()).collect();
    let header_index =
        titles.iter().rposition(|line| find_endpoints(&split(line)).is_some()).or_else(|| {
            titles.iter().position(could_be_edge).filter(|&index| !has_number(&titles[index]))
        });

    let below_header = &titles[header_index.map_or(0, |index| index + 1)..];
    if let Some(line) = below_header.iter().find(|line| could_be_edge(line)) {
        let row = quote_bytes(line.bytes.trim_ascii());
        bail!(on line.number, "expected numeric node ids, found {row}; {COMMENT_HINT}");
    }
    Ok(match header_index {
        Some(index) => Some(Row::split(titles[index], separator)),
        None => preamble
            .iter()
            .rev()
            .find_map(|line| parse_irregular_header(line, separator, column_count)),
    })
}

/// Whether a line is prose such as `Undirected graph`, whose word count only happens to match.
fn is_title(line: &Line, separator: Separator) -> bool {
    let words = separator.split_trimmed(line.bytes);
    let is_title_word =
        |word: &&[u8]| is_listed("graph network list dataset", &normalize_name(word));
    let could_be_field = |word: &&[u8]| {
        is_number(word)
            || is_node_id_name(word)
            || matches!(classify_name(word), Role::Source | Role::Destination)
    };
    separator == Separator::Whitespace
        && words.iter().any(is_title_word)
        && !words.iter().any(could_be_field)
}

/// Parses a header that has another separator or column count than the data, or that is a comment,
/// as SNAP and `numpy.savetxt` write it.
fn parse_irregular_header<'a>(
    line: &Line<'a>,
    separator: Separator,
    column_count: usize,
) -> Option<Row<'a>> {
    let comment = strip_comment(line);
    // Skips a label, as in `# columns: src dst`.
    let text = comment.unwrap_or(line.bytes).rsplit(|&byte| byte == b':').next()?;
    let is_header = |fields: &Vec<&[u8]>| {
        let roles: Vec<_> = fields.iter().map(|field| classify_name(field)).collect();
        let are_all_names = fields.iter().zip(&roles).all(|(field, &role)| {
            !field.contains(&b' ') && (role != Role::Unknown || is_node_id_name(field))
        });
        let has_known_name = roles.iter().any(|&role| role != Role::Unknown);
        match find_endpoints(fields) {
            _ if comment.is_none() => fields.len() >= 2 && are_all_names,
            _ if fields.len() != column_count => false,
            // Prose such as `source to target` or `source -> target`.
            Some([0, 1]) if roles.get(2) == Some(&Role::Destination) => false,
            Some([source, destination]) => source.abs_diff(destination) == 1 || are_all_names,
            None => column_count >= 3 && are_all_names && has_known_name,
        }
    };
    let splits = [separator, Separator::detect(text), Separator::Whitespace].into_iter();
    let fields = splits.map(|separator| separator.split_trimmed(text)).find(is_header)?;
    Some(Row { line_number: line.number, fields })
}

/// The first columns that are named as a source and as a destination.
pub(super) fn find_endpoints(header: &[&[u8]]) -> Option<[usize; 2]> {
    let find =
        |roles: [Role; 2]| header.iter().position(|name| roles.contains(&classify_name(name)));
    Some([
        find([Role::Source, Role::QualifiedSource])?,
        find([Role::Destination, Role::QualifiedDestination])?,
    ])
}
