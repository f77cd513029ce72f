//! Parses the `field=value` terms of `explain` and `registry`, in Python's names or those of specs.

use kernels_spec::{
    Absent, DType, Family, Field, Filter, Format, IndexType, Key, NameError, Nan, SymbolTable,
};
use pyo3::PyErr;
use pyo3::exceptions::PyValueError;

use crate::error::Result;
use crate::names::{self, Defaults, ReducerAlias};

/// A field and its value, as Python names it.
type Term<'a> = (Field, &'a str);

/// DGL's name and the spec name of each selector.
const TARGETS: [(&str, &str); 3] = [("u", "src"), ("v", "dst"), ("e", "edge")];

pub struct Query {
    filter: Filter,
    /// The aliases among the reducers that the terms name.
    aliases: Vec<&'static ReducerAlias>,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self> {
        let symbols = SymbolTable::linked();
        let (mut spec_terms, mut terms) = (Vec::new(), Vec::new());
        let is_graph = text
            .to_ascii_lowercase()
            .split_whitespace()
            .any(|term| matches!(term, "graph" | "family=graph") || term.starts_with("selectors="));
        for term in text.split_whitespace() {
            let Some((field, value)) = term.split_once('=') else {
                spec_terms.push(term.to_owned());
                continue;
            };
            let field = resolve_field(field.parse()?, value, is_graph);
            match (field == Field::Op).then(|| expand_graph_function(value)).flatten() {
                Some(expansion) => spec_terms.extend(expansion),
                None => terms.push((field, value)),
            }
        }
        let build_filter = |terms: &[String]| symbols.filter(terms.iter().map(String::as_str));
        // The earlier fields determine the family, which narrows the values of the later ones.
        for &field in Field::ALL {
            let family = build_filter(&spec_terms)?.family();
            for &term in terms.iter().filter(|term| term.0 == field) {
                spec_terms.push(format!("{field}={}", to_spec_value(family, term)?));
            }
        }

        let mut filter = build_filter(&spec_terms)?;
        let reducers = terms.iter().filter(|term| term.0 == Field::Reducer);
        let aliases = Vec::from_iter(reducers.filter_map(|term| names::find_reducer_alias(term.1)));
        // The graph family has a min and a max too, but not their monoids.
        if !aliases.is_empty() && aliases.len() == filter.codes(Field::Reducer).len() {
            let family = filter.family().unwrap_or(Family::Reduce);
            filter.or(Field::Family, family.code());
        }
        Ok(Self { filter, aliases })
    }

    pub fn matches(&self, key: Key) -> bool {
        self.filter.matches(key)
    }

    /// The alias by which the terms name the reducer of `key`.
    pub fn find_alias(&self, key: Key) -> Option<&'static ReducerAlias> {
        let is_match = |alias: &&ReducerAlias| key.has(Field::Reducer, alias.reduction.name());
        self.aliases.iter().copied().find(is_match).filter(|_| key.family() == Some(Family::Reduce))
    }

    /// The one key that the terms specify, with the defaults of a Python call for omitted fields.
    pub fn resolve_key(&self) -> Result<Key> {
        let mut filter = self.filter.clone();
        match filter.family() {
            Some(Family::Graph) => filter.or(Field::Index, IndexType::I64.code()),
            None if !filter.codes(Field::Reducer).is_empty() => {
                filter.or(Field::Family, Family::Reduce.code())
            }
            _ => &mut filter,
        };
        // These errors describe a tuple of known values, and quote none of the user's text.
        let resolve = |filter: &Filter| -> std::result::Result<Key, PyErr> {
            (filter.key())
                .map_err(|error| PyValueError::new_err(names::translate_dtypes(&error.to_string())))
        };
        let key = resolve(&filter)?;
        let Some(alias) = self.find_alias(key) else { return Ok(key) };
        if alias.defaults == Defaults::Aggregate {
            filter.or(Field::Absent, Absent::Zero.code());
        } else if alias.defaults == Defaults::Monoid {
            if key.code(Field::Format) != Format::Dense.code() {
                filter.or(Field::Absent, Absent::Skip.code());
            }
            let get_dtype = |field| DType::from_code(key.code(field));
            if let Some((dtype, compute)) = get_dtype(Field::Dtype).zip(get_dtype(Field::Compute))
                && alias.reduction.can_skip_nan(dtype, compute)
            {
                filter.or(Field::Nan, Nan::Skip.code());
            }
        }
        Ok(resolve(&filter)?)
    }
}

fn is_known(family: Option<Family>, (field, value): Term<'_>) -> bool {
    SymbolTable::linked().codes(family, field, names::to_spec_name(field, value)).is_ok()
}

/// The field of `value` in specs. The `op` of `reduce` is a reducer there, and the `mode` of
/// `elementwise` is an op. `lor` and `land` are graph ops only if the other terms say `is_graph`.
fn resolve_field(field: Field, value: &str, is_graph: bool) -> Field {
    let (family, spec_field) = match field {
        Field::Op => (Family::Reduce, Field::Reducer),
        Field::Mode => (Family::Elementwise, Field::Op),
        _ => return field,
    };
    let is_logical = ["lor", "land"].iter().any(|name| name.eq_ignore_ascii_case(value));
    let is_spec_value = is_known(None, (field, value)) && (is_graph || !is_logical);
    let is_renamed = !is_spec_value && is_known(Some(family), (spec_field, value));
    if is_renamed { spec_field } else { field }
}

/// The spec terms of a function in `kernels_rs.ops`, such as `u_mul_e_sum` or `copy_v`.
fn expand_graph_function(name: &str) -> Option<[String; 3]> {
    let get_selector = |target| TARGETS.iter().find(|pair| pair.0 == target).map(|pair| pair.1);
    let parts = Vec::from_iter(name.split('_'));
    let (op, selectors, suffix) = match parts[..] {
        _ if is_known(None, (Field::Op, name)) => return None,
        ["copy", target, ref suffix @ ..] => ("copy_lhs", get_selector(target)?.into(), suffix),
        [lhs, op, rhs, ref suffix @ ..] => {
            (op, format!("{},{}", get_selector(lhs)?, get_selector(rhs)?), suffix)
        }
        _ => return None,
    };
    let reducer = match *suffix {
        [] => "none",
        [reducer] => reducer,
        _ => return None,
    };
    let terms = [(Field::Op, op), (Field::Selectors, &selectors), (Field::Reducer, reducer)];
    let is_valid = terms.iter().all(|&term| is_known(Some(Family::Graph), term));
    is_valid.then(|| terms.map(|(field, value)| format!("{field}={value}")))
}

/// The value of `term` in specs. The error for an unknown value suggests Python's names.
fn to_spec_value(family: Option<Family>, term @ (field, value): Term<'_>) -> Result<String> {
    if field == Field::Selectors {
        return Ok(names::rename_identifiers(value, |target| {
            TARGETS.iter().find(|pair| pair.0 == target).map_or(target, |pair| pair.1)
        }));
    }
    // `min_monoid` is not the graph family's `min`.
    let is_foreign_alias = field == Field::Reducer
        && family.is_some_and(|family| family != Family::Reduce)
        && names::find_reducer_alias(value).is_some();
    if is_foreign_alias || !is_known(family, term) {
        let known = names::list_python_names(family, field);
        return Err(NameError::unknown(field.name(), value, known).into());
    }
    Ok(names::to_spec_name(field, value).to_owned())
}
