//! Each family's validation rules for tuples, and its mapping from tuples to kernel constructors.

pub(crate) mod elementwise;
mod graph;
mod reduce;

use crate::{Device, Expression, Family, Field, Key};

/// The family-specific part of the spec format.
struct Rules {
    ops: &'static [&'static str],
    reducers: &'static [&'static str],
    /// Whether a tuple requires a field. Earlier fields of the key are already set.
    get_requirement: fn(Key, Field) -> Requirement,
    /// The second argument is the formula of the key's op, if an `[[op]]` table defines it.
    check: fn(Key, Option<&Expression>) -> Result<(), InvalidTuple>,
    #[cfg(feature = "expand")]
    constructor: fn(Key, Option<&Expression>) -> Constructor,
}

enum Requirement {
    Required,
    Default(u32),
    Unused,
}

/// The reason that a tuple is invalid, and the field to change.
pub(crate) struct InvalidTuple {
    #[cfg_attr(not(feature = "check"), expect(dead_code))]
    pub field: Field,
    pub reason: String,
}

/// The `const fn` in the family's `kernel` module that builds a tuple's specialization. Tuples
/// that agree on it and on its arguments share their loops.
#[cfg(feature = "expand")]
pub(crate) struct Constructor {
    pub function: &'static str,
    /// The fields whose values become type arguments, in order.
    pub types: &'static [Field],
    /// The fields whose values become ordinary arguments, in order.
    pub values: &'static [Field],
}

fn get_rules(family: Family) -> Option<&'static Rules> {
    match family {
        Family::Graph => Some(&graph::RULES),
        Family::Elementwise => Some(&elementwise::RULES),
        Family::Reduce => Some(&reduce::RULES),
    }
}

fn get_requirement(rules: &Rules, key: Key, field: Field) -> Requirement {
    match field {
        Field::Family => Requirement::Required,
        Field::Device => Requirement::Default(Device::Cpu.code()),
        _ => (rules.get_requirement)(key, field),
    }
}

fn ensure(
    condition: bool,
    field: Field,
    reason: impl FnOnce() -> String,
) -> Result<(), InvalidTuple> {
    if condition { Ok(()) } else { Err(InvalidTuple { field, reason: reason() }) }
}

/// The names of a family's built-in ops or reducers.
pub(crate) fn built_in_names(family: Family, field: Field) -> &'static [&'static str] {
    match (get_rules(family), field) {
        (Some(rules), Field::Op) => rules.ops,
        (Some(rules), Field::Reducer) => rules.reducers,
        _ => &[],
    }
}

/// Fills in the defaults of `key` and validates it. `formula` is that of its op, if a spec defines it.
pub(crate) fn complete_key(
    mut key: Key,
    formula: Option<&Expression>,
) -> Result<Key, InvalidTuple> {
    let Some(rules) = key.family().and_then(get_rules) else {
        let reason = "this version has no kernels of that family".to_owned();
        return Err(InvalidTuple { field: Field::Family, reason });
    };
    for &field in Field::ALL {
        let is_set = key.code(field) != 0;
        match get_requirement(rules, key, field) {
            Requirement::Required => ensure(is_set, field, || format!("missing field `{field}`"))?,
            Requirement::Default(code) if !is_set => key = key.with(field, code),
            Requirement::Default(_) => {}
            Requirement::Unused => {
                ensure(!is_set, field, || {
                    format!("`{field}` does not apply to this op; leave it out")
                })?;
            }
        }
    }
    (rules.check)(key, formula)?;
    Ok(key)
}

/// The candidate tuples of `family`, some of which are invalid. `list_codes(key, field, has_default)`
/// returns the codes of a field given the earlier fields, where an empty list selects the default.
pub(crate) fn enumerate_keys(
    family: Family,
    list_codes: impl Fn(Key, Field, bool) -> Vec<u32>,
) -> Vec<Key> {
    let Some(rules) = get_rules(family) else { return Vec::new() };
    let mut keys = vec![Key::new(family)];
    for &field in &Field::ALL[1..] {
        let extend_key = |key: Key| {
            let codes = match get_requirement(rules, key, field) {
                Requirement::Required => list_codes(key, field, false),
                Requirement::Default(code) => Some(list_codes(key, field, true))
                    .filter(|codes| !codes.is_empty())
                    .unwrap_or_else(|| vec![code]),
                Requirement::Unused => vec![0],
            };
            codes.into_iter().map(move |code| key.with(field, code))
        };
        keys = keys.into_iter().flat_map(extend_key).collect();
    }
    keys
}

/// The constructor of a tuple that [`complete_key`] accepted.
#[cfg(feature = "expand")]
pub(crate) fn constructor(key: Key, formula: Option<&Expression>) -> Option<Constructor> {
    Some((get_rules(key.family()?)?.constructor)(key, formula))
}
