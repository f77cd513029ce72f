//! Parses the attribute dictionaries that NetworkX writes, such as `{'weight': 2.5}`.

use std::iter;

use super::columns::MAX_COLUMNS;
use super::number::Number;
use crate::files::Metadata;
use crate::files::error::{ParseError, bail, quote_bytes};
use crate::files::names::{Role, classify_name};

/// NetworkX's weight for an edge without that attribute.
const DEFAULT_WEIGHT: f64 = 1.0;

/// The keys that a file's dictionaries hold.
#[derive(Default)]
pub(super) struct AttributeKeys {
    pub has_weight: bool,
    /// The other keys in ascending order, and whether the first value of each is a number.
    others: Vec<(Vec<u8>, bool)>,
}

impl AttributeKeys {
    /// Returns the weight in `dictionary`, and records its keys.
    pub fn parse_weight(&mut self, dictionary: &[u8]) -> Result<f64, ParseError> {
        let [b'{', items @ .., b'}'] = dictionary else {
            bail!(
                "expected attributes such as {{'weight': 2.5}}, found {}",
                quote_bytes(dictionary)
            )
        };
        let mut weight = DEFAULT_WEIGHT;
        for item in split_top_level(items, b',').filter(|item| !item.is_empty()) {
            let mut parts = split_top_level(item, b':');
            let (Some(mut key), Some(value)) = (parts.next(), parts.next()) else {
                bail!("expected an attribute such as 'weight': 2.5, found {}", quote_bytes(item))
            };
            while let [b'\'' | b'"', unquoted @ .., b'\'' | b'"'] = key {
                key = unquoted;
            }
            if key.eq_ignore_ascii_case(b"weight") {
                let Some(number) = parse_python_number(value) else {
                    bail!("expected a number as the weight attribute, found {}", quote_bytes(value))
                };
                (weight, self.has_weight) = (number, true);
            } else {
                self.insert_key(key, || parse_python_number(value).is_some());
            }
        }
        Ok(weight)
    }

    fn insert_key(&mut self, key: &[u8], is_number: impl FnOnce() -> bool) {
        if self.others.len() < MAX_COLUMNS
            && let Err(index) = self.others.binary_search_by(|(other, _)| other[..].cmp(key))
        {
            self.others.insert(index, (key.to_vec(), is_number()));
        }
    }

    pub fn merge(&mut self, next: &Self) {
        self.has_weight |= next.has_weight;
        next.others.iter().for_each(|(key, is_number)| self.insert_key(key, || *is_number));
    }

    pub fn record_unused(&self, metadata: &mut Metadata) {
        for (key, is_number) in &self.others {
            let name = String::from_utf8_lossy(key).into_owned();
            if *is_number && !self.has_weight && classify_name(key) != Role::Metadata {
                metadata.weight_candidates.push(name.clone());
            }
            metadata.unused.push(name);
        }
    }
}

/// NumPy 2 prints a scalar as `np.float64(2.5)`.
fn parse_python_number(value: &[u8]) -> Option<f64> {
    match value {
        [b'n', b'p', b'.', call @ .., b')'] => {
            f64::parse_token(call.splitn(2, |&byte| byte == b'(').nth(1)?)
        }
        _ => f64::parse_token(value),
    }
}

/// Splits at each `separator` outside Python strings and brackets, and trims the parts.
fn split_top_level(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(text);
    iter::from_fn(move || {
        let rest = unread?;
        let (mut depth, mut quote, mut is_escaped) = (0_isize, None, false);
        let end = rest.iter().position(|&byte| {
            match (quote, byte) {
                _ if is_escaped => is_escaped = false,
                (Some(_), b'\\') => is_escaped = true,
                (Some(opening), _) if byte == opening => quote = None,
                (Some(_), _) => {}
                (None, b'\'' | b'"') => quote = Some(byte),
                (None, b'(' | b'[' | b'{') => depth += 1,
                (None, b')' | b']' | b'}') => depth -= 1,
                (None, _) => return byte == separator && depth == 0,
            }
            false
        });
        unread = end.map(|end| &rest[end + 1..]);
        Some(rest[..end.unwrap_or(rest.len())].trim_ascii())
    })
}
