//! Checks the names that a spec declares.

use crate::diagnostic::Diagnostic;
use crate::key::hash_name;
use crate::parse::SpannedString;
use crate::{Field, SymbolTable, UNNAMED_OP};

/// The wildcard: every value of a field that forms a valid tuple with the other fields.
pub(super) const ALL: &str = "all";

/// Whether `name` became built in after version 1 of the format was released. A stored file may use it
/// for a custom op or a group, which then takes precedence.
pub(super) fn is_newer_than_format(name: &str) -> bool {
    ["lor", "land", "qgelu", "qsilu", "qleaky_relu", "qh_sigmoid", "qsqrt", "qrsqrt", "quint16"]
        .iter()
        .any(|newer| newer.eq_ignore_ascii_case(name))
}

/// Names become Rust identifiers in generated code, so only ASCII identifiers are accepted.
pub(super) fn check_identifier(kind: &str, name: &SpannedString) -> Result<(), Diagnostic> {
    let text = name.get_ref();
    let is_identifier = text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    let message = format!("{kind} is a letter, then up to 63 letters, digits and underscores");
    if is_identifier { Ok(()) } else { Err(Diagnostic::new(name.span(), message)) }
}

/// Returns `name` in lower case, if it can be added to the values that `symbols` has for `field`.
pub(super) fn check_new_value(
    symbols: &SymbolTable,
    field: Field,
    kind: &str,
    name: &SpannedString,
) -> Result<String, Diagnostic> {
    check_identifier(kind, name)?;
    let text = name.get_ref().to_ascii_lowercase();
    let code = hash_name(&text);
    let is_reserved = text == ALL
        || text.trim_end_matches('_') == "self"
        || field == Field::Op && code == hash_name(UNNAMED_OP)
        || symbols.values(None, field).iter().any(|value| value.1 == code);
    if is_reserved { Err(create_conflict_error(&text, name)) } else { Ok(text) }
}

pub(super) fn create_conflict_error(text: &str, name: &SpannedString) -> Diagnostic {
    Diagnostic::new(name.span(), format!("the name `{text}` is taken; choose another"))
}
