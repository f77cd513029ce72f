//! Splits a row of an edge list into fields.

use std::iter;

use super::lines::Line;
use super::number::{Number, accumulate_digits};

pub(super) const COMMENT_HINT: &str = "if the row is not an edge, start it with #";

/// Spreadsheet error values, which start with `#` but are not comments.
const SPREADSHEET_ERRORS: [&[u8]; 7] =
    [b"#N/A", b"#REF!", b"#VALUE!", b"#DIV/0!", b"#NAME?", b"#NUM!", b"#NULL!"];

/// A line's fields, without trailing empty ones.
pub(super) struct Row<'a> {
    pub line_number: usize,
    pub fields: Vec<&'a [u8]>,
}

impl<'a> Row<'a> {
    pub fn split(line: Line<'a>, separator: Separator) -> Self {
        Self { line_number: line.number, fields: separator.split_trimmed(line.bytes) }
    }
}

/// The text after the comment marker, if the line is a comment.
pub(super) fn strip_comment<'a>(line: &Line<'a>) -> Option<&'a [u8]> {
    match line.bytes.trim_ascii_start() {
        row @ [b'#' | b'%', comment @ ..] => {
            (!SPREADSHEET_ERRORS.iter().any(|error| row.starts_with(error))).then_some(comment)
        }
        _ => None,
    }
}

pub(super) fn is_number(field: &[u8]) -> bool {
    f64::parse_token(field).is_some()
}

/// Parses a field that consists of decimal digits only.
pub(super) fn parse_digits(field: &[u8]) -> Option<u64> {
    accumulate_digits(0, field).filter(|(_, rest)| rest.is_empty()).map(|(number, _)| number)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Separator {
    /// Any run of spaces and tabs, so no field can be empty.
    Whitespace,
    Byte(u8),
}

impl Separator {
    /// Commas are tried last, since next to another separator they are part of a number.
    pub fn detect(row: &[u8]) -> Self {
        let row = &row[..row.iter().position(|&byte| byte == b'{').unwrap_or(row.len())];
        let splits = |separator: &Self| separator.split_fields(row.trim_ascii()).nth(1).is_some();
        b";\t,".map(Self::Byte).into_iter().find(splits).unwrap_or(Self::Whitespace)
    }

    /// Yields fields without padding and enclosing quotes. An attribute dictionary is one field.
    pub fn split_fields(self, row: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut unread = Some(row);
        iter::from_fn(move || {
            let rest = match self {
                Self::Whitespace => {
                    Some(unread?.trim_ascii_start()).filter(|rest| !rest.is_empty())?
                }
                Self::Byte(_) => unread?,
            };
            let dictionary_end = match rest {
                [b'{', ..] | [b' ', b'{', ..] => rest.iter().rposition(|&byte| byte == b'}'),
                _ => None,
            };
            let (start, mut in_quotes) = (dictionary_end.unwrap_or(0), false);
            let end = rest[start..].iter().position(|&byte| {
                in_quotes ^= byte == b'"';
                !in_quotes && self.matches(byte)
            });
            let end = end.map(|end| start + end);
            unread = end.map(|end| &rest[end + 1..]);
            Some(match rest[..end.unwrap_or(rest.len())].trim_ascii() {
                [b'"', inside @ .., b'"'] => inside.trim_ascii(),
                field => field,
            })
        })
    }

    /// The fields of `row`, without trailing empty ones.
    pub fn split_trimmed(self, row: &[u8]) -> Vec<&[u8]> {
        let mut fields: Vec<_> = self.split_fields(row).collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        fields
    }

    fn matches(self, byte: u8) -> bool {
        match self {
            Self::Whitespace => byte.is_ascii_whitespace(),
            Self::Byte(separator) => byte == separator,
        }
    }
}
