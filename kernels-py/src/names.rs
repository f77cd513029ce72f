//! Python's names for dtypes, reducers and ops, where they differ from the names in specs.

use kernels::DType;
use kernels_spec::{Family, Field, Reduction, SymbolTable};

use crate::array::DTYPE_INFOS;

/// How an op of `reduce` changes the default `absent` and `nan` of its reducer.
#[derive(Clone, Copy, PartialEq)]
pub enum Defaults {
    Unchanged,
    /// `absent=zero`, as in NumPy.
    Aggregate,
    /// `absent=skip` and `nan=skip`, as in GraphBLAS.
    Monoid,
}

/// An op of `reduce` that specs name differently.
pub struct ReducerAlias {
    pub name: &'static str,
    pub reduction: Reduction,
    pub defaults: Defaults,
}

const REDUCER_ALIASES: &[ReducerAlias] = {
    const fn alias(name: &'static str, reduction: Reduction, defaults: Defaults) -> ReducerAlias {
        ReducerAlias { name, reduction, defaults }
    }
    &[
        alias("argmin", Reduction::Idxmin, Defaults::Unchanged),
        alias("argmax", Reduction::Idxmax, Defaults::Unchanged),
        alias("std", Reduction::Stddev, Defaults::Unchanged),
        alias("any_monoid", Reduction::Any, Defaults::Unchanged),
        alias("any", Reduction::Lor, Defaults::Aggregate),
        alias("all", Reduction::Land, Defaults::Aggregate),
        alias("min_monoid", Reduction::Min, Defaults::Monoid),
        alias("max_monoid", Reduction::Max, Defaults::Monoid),
    ]
};

/// `(Python's name, the name in specs)`.
const OP_ALIASES: [(&str, &str); 2] = [("gat_attention", "gat"), ("gatv2_attention", "gatv2")];

/// Ignores letter case, as the library's parser does, which would read "ANY" as the monoid.
#[inline]
pub fn find_reducer_alias(name: &str) -> Option<&'static ReducerAlias> {
    REDUCER_ALIASES.iter().find(|alias| alias.name.eq_ignore_ascii_case(name))
}

/// The name in NumPy and PyTorch. That of a quantized dtype is the same as in specs.
pub fn get_dtype_name(dtype: DType) -> &'static str {
    DTYPE_INFOS.get(dtype as usize).map_or(dtype.name(), |info| info.name)
}

/// Python's name for the value of `field` that specs call `name`.
pub fn to_python_name(field: Field, name: &str) -> &str {
    let python_name = match field {
        Field::Dtype | Field::Compute | Field::Out | Field::Index => {
            DType::ALL.iter().copied().find(|dtype| dtype.name() == name).map(get_dtype_name)
        }
        Field::Reducer => (REDUCER_ALIASES.iter())
            .find(|alias| alias.defaults == Defaults::Unchanged && alias.reduction.name() == name)
            .map(|alias| alias.name),
        Field::Op => OP_ALIASES.iter().find(|alias| alias.1 == name).map(|alias| alias.0),
        _ => None,
    };
    python_name.unwrap_or(name)
}

/// A name that the library parses, for the value of `field` that Python calls `name`.
pub fn to_spec_name(field: Field, name: &str) -> &str {
    let spec_name = match field {
        // The library parses NumPy's names.
        Field::Dtype | Field::Compute | Field::Out | Field::Index => name.strip_prefix("torch."),
        Field::Reducer => find_reducer_alias(name).map(|alias| alias.reduction.name()),
        Field::Op => {
            OP_ALIASES.iter().find(|alias| alias.0.eq_ignore_ascii_case(name)).map(|alias| alias.1)
        }
        _ => None,
    };
    spec_name.unwrap_or(name)
}

/// Python's names for the values of `field`, within one family or in any.
pub fn list_python_names(family: Option<Family>, field: Field) -> Vec<&'static str> {
    let values = SymbolTable::linked().values(family, field).into_iter();
    let mut names = Vec::from_iter(values.map(|(name, _)| to_python_name(field, name)));
    if field == Field::Reducer && family.is_none_or(|family| family == Family::Reduce) {
        let aliases = REDUCER_ALIASES.iter().filter(|alias| alias.defaults != Defaults::Unchanged);
        names.extend(aliases.map(|alias| alias.name));
    }
    names
}

/// Replaces each identifier in `text` with the result of `rename`.
pub fn rename_identifiers<'a>(text: &'a str, rename: impl Fn(&'a str) -> &'a str) -> String {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    let parts = text.split_inclusive(is_separator).flat_map(|part| {
        let (identifier, separator) = part.split_at(part.trim_end_matches(is_separator).len());
        [rename(identifier), separator]
    });
    parts.collect()
}

/// Gives each dtype in `text` its Python name. `text` must not contain the user's input.
pub fn translate_dtypes(text: &str) -> String {
    rename_identifiers(text, |identifier| to_python_name(Field::Dtype, identifier))
}
