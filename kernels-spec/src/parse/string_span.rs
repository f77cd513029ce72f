//! Maps offsets in the value of a TOML string to offsets in the file.

use std::ops::Range;

use super::SpannedString;

/// The bytes of `source` that spell the bytes `span` of the value of `string`.
pub(crate) fn map_to_source(
    source: &str,
    string: &SpannedString,
    span: Range<usize>,
) -> Range<usize> {
    let Range { start, end } = string.span();
    let (literal, value) = (&source[start..end], string.get_ref());
    let has_escapes = literal.starts_with('"');
    let mut rest = match literal.strip_prefix("\"\"\"").or(literal.strip_prefix("'''")) {
        // A newline after the opening delimiter is not part of the value.
        Some(body) => body.strip_prefix('\n').or(body.strip_prefix("\r\n")).unwrap_or(body),
        None => &literal[1..],
    };
    let (mut mapped_start, mut mapped_end) = (None, end - rest.len());
    for (offset, character) in value.char_indices() {
        // A backslash at the end of a line removes the whitespace after it.
        while has_escapes && let [b'\\', b' ' | b'\t' | b'\r' | b'\n', ..] = rest.as_bytes() {
            rest = rest[1..].trim_ascii_start();
        }
        if offset >= span.start {
            mapped_start.get_or_insert(end - rest.len());
        }
        if offset >= span.end {
            break;
        }
        let byte_count = match rest.as_bytes() {
            [b'\\', b'U', ..] if has_escapes => 10,
            [b'\\', b'u', ..] if has_escapes => 6,
            [b'\\', b'x', ..] if has_escapes => 4,
            [b'\\', ..] if has_escapes => 2,
            [b'\r', b'\n', ..] if character == '\n' => 2,
            _ => character.len_utf8(),
        };
        rest = rest.get(byte_count..).unwrap_or_default();
        mapped_end = end - rest.len();
    }
    let mapped_start = mapped_start.unwrap_or(mapped_end);
    mapped_start..mapped_end.max(mapped_start)
}
