//! Converts between the names of values and the codes in keys.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::expression::NamedExpression;
use crate::families::{self, InvalidTuple};
use crate::key::hash_name;
use crate::{DType, Family, Field, Key, Mode, Selector, Selectors, SpecOp, UNNAMED_OP};

/// An op or reducer defined by another crate. Submitting one lets keys format and parse its name.
pub struct CustomName {
    /// [`Field::Op`] or [`Field::Reducer`].
    pub field: Field,
    /// Its name.
    pub name: &'static str,
}

inventory::collect!(CustomName);

/// An unknown name or an invalid tuple. The message gives the reason and, if possible, a fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameError(pub(crate) String);

impl NameError {
    /// An error that suggests the closest of the `known` names, such as "unknown reducer `summ`;
    /// did you mean `sum`?"
    pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let (lower, max_distance) = (name.to_lowercase(), (name.len() / 3).max(1));
        let nearest = known
            .iter()
            .filter(|known| known.len().abs_diff(name.len()) <= max_distance)
            .map(|known| (strsim::damerau_levenshtein(&lower, &known.to_lowercase()), known))
            .min_by_key(|&(distance, _)| distance)
            .filter(|&(distance, _)| distance <= max_distance);
        let suggestion = match nearest {
            Some((_, known)) => format!("did you mean `{known}`?"),
            None => format!("expected one of `{}`", known.join("`, `")),
        };
        Self(format!("unknown {kind} `{}`; {suggestion}", name.escape_debug()))
    }
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NameError {}

/// Implements `FromStr`, ignoring letter case, for each `Type: "kind"`.
macro_rules! impl_from_str {
    ($($Type:ty: $kind:literal $(or $resolve_alias:ident)?),*) => {$(
        impl FromStr for $Type {
            type Err = NameError;

            fn from_str(name: &str) -> Result<Self, NameError> {
                $(let name = $resolve_alias(name);)?
                let found = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(name));
                let names = Self::NAMES.iter().copied();
                found.copied().ok_or_else(|| NameError::unknown($kind, name, names))
            }
        }
    )*};
}

impl_from_str!(Field: "field", DType: "dtype" or resolve_dtype_alias, Selector: "selector", Mode: "mode");

/// `f32` for `float32` and the like, and any other `name` unchanged.
fn resolve_dtype_alias(name: &str) -> &str {
    let alias = DType::ALIASES.iter().find(|alias| alias.0.eq_ignore_ascii_case(name));
    alias.map_or(name, |alias| alias.1.name())
}

/// The built-in names, and the ops and reducers that a spec or a program adds.
#[derive(Clone, Debug, Default)]
pub struct SymbolTable {
    /// Custom names. Only in a spec's table may one shadow a built-in op.
    pub(crate) custom: Vec<(Field, String)>,
    /// The ops of `[[op]]` tables. Their names are distinct from each other and from the rest.
    pub(crate) ops: Vec<SpecOp>,
}

impl SymbolTable {
    /// The most operands of an op whose selectors are enumerated. Each has four choices.
    pub const MAX_ENUMERATED_OPERANDS: usize = 5;

    /// The table with the ops and reducers of every crate linked into this program.
    pub fn linked() -> &'static Self {
        static LINKED: LazyLock<SymbolTable> = LazyLock::new(|| {
            let mut ops = Vec::from_iter(NamedExpression::all().iter().map(SpecOp::from));
            ops.dedup_by(|a, b| a.name == b.name);
            let symbols = SymbolTable { custom: Vec::new(), ops };
            let is_new =
                |entry: &&CustomName| symbols.codes(None, entry.field, entry.name).is_err();
            let submitted = inventory::iter::<CustomName>.into_iter().filter(is_new);
            let mut custom: Vec<_> =
                submitted.map(|entry| (entry.field, entry.name.to_owned())).collect();
            custom.sort();
            custom.dedup();
            SymbolTable { custom, ..symbols }
        });
        &LINKED
    }

    /// The values of a field, within one family or in any, with their codes. The selectors are
    /// those that built-in ops take.
    pub fn values(&self, family: Option<Family>, field: Field) -> Vec<(&str, u32)> {
        if field == Field::Selectors {
            let get_code = |name: &str| name.parse().map_or(0, Selectors::code);
            return Selectors::BUILT_IN_NAMES.map(|name| (name, get_code(name))).into();
        }
        if let Some(names) = field.closed_names() {
            return names.iter().copied().zip(1..).collect();
        }
        let built_in = Family::ALL
            .iter()
            .filter(|&&candidate| family.is_none_or(|family| family == candidate))
            .flat_map(|&family| families::built_in_names(family, field));
        let mut values: Vec<(&str, u32)> = Vec::new();
        for name in built_in {
            let code = hash_name(name);
            if values.iter().all(|known| known.1 != code) {
                values.push((name, code));
            }
        }
        values.extend(self.iterate_added_names(field).map(|name| (name, hash_name(name))));
        values
    }

    pub(crate) fn custom_names(&self, field: Field) -> impl Iterator<Item = &str> {
        self.custom.iter().filter(move |entry| entry.0 == field).map(|entry| entry.1.as_str())
    }

    /// The names of `field` that are not built in.
    fn iterate_added_names(&self, field: Field) -> impl Iterator<Item = &str> {
        let ops = self.ops.iter().filter(move |_| field == Field::Op);
        self.custom_names(field).chain(ops.map(|op| op.name.as_str()))
    }

    /// The ops that `[[op]]` tables define.
    pub fn ops(&self) -> &[SpecOp] {
        &self.ops
    }

    /// The op of `key`, if an `[[op]]` table defines it.
    pub fn find_op(&self, key: Key) -> Option<&SpecOp> {
        self.ops.iter().find(|op| op.code == key.code(Field::Op))
    }

    /// The name of the value of `field` in `key`.
    pub fn get_name(&self, key: Key, field: Field) -> Option<&str> {
        let code = key.code(field);
        if field == Field::Selectors {
            return Selectors::from_code(code).map(Selectors::name);
        }
        if let Some(names) = field.closed_names() {
            return names.get((code as usize).checked_sub(1)?).copied();
        }
        let built_in = families::built_in_names(key.family()?, field).iter().map(|name| &**name);
        let unnamed = (field == Field::Op).then_some(UNNAMED_OP);
        let mut names = built_in.chain(self.iterate_added_names(field)).chain(unnamed);
        names.find(|name| hash_name(name) == code)
    }

    /// The fields that a key uses, with their values.
    pub fn get_names(&self, key: Key) -> impl Iterator<Item = (Field, &str)> {
        Field::ALL.iter().filter_map(move |&field| Some((field, self.get_name(key, field)?)))
    }

    /// Formats `key` as `field=value` pairs.
    pub fn describe(&self, key: Key) -> String {
        let format_pair = |&field| match field {
            // `get_name` would intern them.
            Field::Selectors => Some(format!("{field}={}", Selectors::from_code(key.code(field))?)),
            _ => Some(format!("{field}={}", self.get_name(key, field)?)),
        };
        Vec::from_iter(Field::ALL.iter().filter_map(format_pair)).join(" ")
    }

    /// Resolves `name`, a value or a built-in group in any letter case, to its codes.
    pub fn codes(
        &self,
        family: Option<Family>,
        field: Field,
        name: &str,
    ) -> Result<Vec<u32>, NameError> {
        let normalized = match (field, name.trim()) {
            (Field::Selectors, list) => return Ok(vec![list.parse::<Selectors>()?.code()]),
            (Field::Op, op) if op.eq_ignore_ascii_case(UNNAMED_OP) => {
                return Ok(vec![hash_name(op)]);
            }
            (Field::Dtype | Field::Compute | Field::Out | Field::Index, dtype) => {
                resolve_dtype_alias(dtype)
            }
            (_, other) => other,
        };
        let values = self.values(family, field);
        let group = field.groups().iter().find(|group| group.0.eq_ignore_ascii_case(normalized));
        let codes: Vec<u32> = values
            .iter()
            .filter(|(known, _)| match group {
                Some((_, members)) => members.contains(known),
                None => known.eq_ignore_ascii_case(normalized),
            })
            .map(|value| value.1)
            .collect();
        if codes.is_empty() {
            let known = values
                .iter()
                .map(|value| value.0)
                .chain(field.groups().iter().map(|group| group.0));
            return Err(NameError::unknown(field.name(), name, known));
        }
        Ok(codes)
    }

    /// A family's valid tuples that pass a filter. A field that has a default keeps it unless the
    /// filter names that field, except that every mode and selector is included. An op of more than
    /// five operands has only the selectors that the filter names.
    pub fn tuples(&self, family: Family, filter: &Filter) -> Vec<Key> {
        let list_codes = |key: Key, field, has_default| match filter.codes(field) {
            [] if field == Field::Selectors => self.list_selectors(&[key.code(Field::Op)]),
            [] if has_default && field != Field::Mode => Vec::new(),
            [] => self.values(Some(family), field).iter().map(|value| value.1).collect(),
            named => named.to_vec(),
        };
        let keys = families::enumerate_keys(family, list_codes).into_iter();
        let valid_keys = keys.filter_map(|key| self.complete_key(key).ok());
        valid_keys.filter(|&key| filter.matches(key)).collect()
    }

    /// The codes of the selectors that built-in ops take, and of those that the ops with `op_codes`
    /// take, up to `MAX_ENUMERATED_OPERANDS`. They are sorted and distinct.
    pub(crate) fn list_selectors(&self, op_codes: &[u32]) -> Vec<u32> {
        let mut codes =
            Vec::from_iter(self.values(None, Field::Selectors).iter().map(|value| value.1));
        for count in 1..=Self::MAX_ENUMERATED_OPERANDS {
            let is_match =
                |op: &SpecOp| op.operand_names.len() == count && op_codes.contains(&op.code);
            if self.ops.iter().any(is_match) {
                codes.extend(Selectors::get_code_range(count));
            }
        }
        codes.sort_unstable();
        codes.dedup();
        codes
    }

    /// Fills in the defaults of `key` and validates it.
    pub(crate) fn complete_key(&self, key: Key) -> Result<Key, InvalidTuple> {
        let op_code = key.code(Field::Op);
        if self.custom_names(Field::Op).any(|name| hash_name(name) == op_code) {
            // The rules of a built-in op that it shadows do not apply.
            let completed = families::complete_key(key.with(Field::Op, hash_name("custom")), None)?;
            return Ok(completed.with(Field::Op, op_code));
        }
        families::complete_key(key, self.find_op(key).map(|op| &op.expression))
    }

    /// The single valid tuple that `filter` specifies, with defaults for omitted fields.
    pub fn resolve_key(&self, filter: &Filter) -> Result<Key, NameError> {
        let missing = || NameError(format!("name a family: {}", Family::NAMES.join(", ")));
        let mut key = Key::new(filter.family().ok_or_else(missing)?);
        for &field in Field::ALL {
            match *filter.codes(field) {
                [] => {}
                [code] => key = key.with(field, code),
                _ => return Err(NameError(format!("`{field}` needs one value here, not several"))),
            }
        }
        self.complete_key(key).map_err(|InvalidTuple { reason, .. }| NameError(reason))
    }

    /// Parses `field=value` terms into a filter. A family's name is also a term by itself.
    pub fn filter<'a>(
        &self,
        terms: impl IntoIterator<Item = &'a str>,
    ) -> Result<Filter, NameError> {
        let mut pairs = Vec::new();
        for term in terms {
            let names_family = Family::NAMES.iter().any(|family| family.eq_ignore_ascii_case(term));
            pairs.push(match term.split_once('=') {
                Some((field, value)) => (field.parse()?, value),
                None if names_family => (Field::Family, term),
                None => {
                    let families = Family::NAMES.join(", ");
                    let term = term.escape_debug();
                    let message =
                        format!("expected field=value or a family ({families}), found `{term}`");
                    return Err(NameError(message));
                }
            });
        }
        // The family comes first, and narrows the other fields' values.
        pairs.sort_by_key(|pair| pair.0);
        let mut filter = Filter::default();
        for (field, value) in pairs {
            let codes = self.codes(filter.family(), field, value)?;
            let allowed = &mut filter.allowed[field as usize];
            allowed.extend(codes);
            allowed.sort_unstable();
            allowed.dedup();
        }
        Ok(filter)
    }
}

/// A predicate on keys: the allowed values of some fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Each list is sorted.
    pub(crate) allowed: [Vec<u32>; Field::ALL.len()],
}

impl Filter {
    /// Whether a key has an allowed value in each named field.
    pub fn matches(&self, key: Key) -> bool {
        Field::ALL.iter().all(|&field| {
            let codes = self.codes(field);
            codes.is_empty() || codes.binary_search(&key.code(field)).is_ok()
        })
    }

    /// The codes allowed in a field; empty if it is not named.
    pub fn codes(&self, field: Field) -> &[u32] {
        &self.allowed[field as usize]
    }

    /// Sets `field` to `code`, unless it already has a value.
    pub fn or(&mut self, field: Field, code: u32) -> &mut Self {
        if self.codes(field).is_empty() {
            self.allowed[field as usize].push(code);
        }
        self
    }

    /// The explicit family, or else the one inferred from the selectors or the op.
    pub fn family(&self) -> Option<Family> {
        if let Some(&code) = self.codes(Field::Family).first() {
            return Family::from_code(code);
        }
        let has_built_in = |family, field| {
            let names = families::built_in_names(family, field);
            self.codes(field).iter().any(|&code| names.iter().any(|name| hash_name(name) == code))
        };
        if !self.codes(Field::Selectors).is_empty() {
            return Some(Family::Graph);
        }
        Family::ALL.iter().copied().find(|&family| has_built_in(family, Field::Op))
    }

    /// [`SymbolTable::resolve_key`], with the names that the program links.
    pub fn key(&self) -> Result<Key, NameError> {
        SymbolTable::linked().resolve_key(self)
    }
}

impl FromStr for Key {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        SymbolTable::linked().filter(text.split_whitespace())?.key()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&SymbolTable::linked().describe(*self))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}
