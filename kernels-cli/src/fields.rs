//! Parses `field=value` arguments, and formats keys for reports.

use anyhow::{Context, Result, ensure};
use clap::Args;
use kernels::registry::Specialization;
use kernels_spec::{DType, Family, Field, Filter, IndexType, Key, SpecOp, SymbolTable, UNNAMED_OP};
use serde_json::{Map, Value, json};

use crate::report::create_json_object;

#[derive(Args)]
pub struct FieldArgs {
    /// Fields of a tuple, spelled as in specs
    #[arg(value_name = "FIELD=VALUE")]
    fields: Vec<String>,
}

impl FieldArgs {
    pub fn filter(&self) -> Result<Filter> {
        parse_filter(&mut self.fields.iter().map(String::as_str))
    }

    /// The filter, restricted to `family`.
    pub fn filter_for_family(&self, family: Family) -> Result<Filter> {
        parse_filter(&mut self.fields.iter().map(String::as_str).chain([family.name()]))
    }

    /// The single tuple that the arguments specify. `dtype` defaults to f32 and `index` to i32.
    pub fn key(&self) -> Result<Key> {
        let mut filter = self.filter()?;
        filter.or(Field::Dtype, DType::F32.code());
        if filter.family() == Some(Family::Graph) {
            filter.or(Field::Index, IndexType::I32.code());
        }
        Ok(filter.key()?)
    }

    /// As [`key`](Self::key), for a command that needs the formula of the op.
    pub fn get_named_key(&self) -> Result<Key> {
        let key = self.key()?;
        ensure!(
            !key.has(Field::Op, UNNAMED_OP),
            "op={UNNAMED_OP} stands for any formula; define one in an `[[op]]` table, and give its name"
        );
        Ok(key)
    }
}

/// Takes a trait object, so that the generic parser is compiled once.
fn parse_filter(arguments: &mut dyn Iterator<Item = &str>) -> Result<Filter> {
    Ok(SymbolTable::linked().filter(arguments)?)
}

/// Infers the family from the `field=value` items of `arguments`. `None` if there are none.
pub fn infer_family(arguments: &[&str]) -> Result<Option<Family>> {
    let is_field_argument = |argument: &&str| {
        argument.split_once('=').is_some_and(|parts| parts.0.parse::<Field>().is_ok())
    };
    let filter = parse_filter(&mut arguments.iter().copied().filter(is_field_argument))?;
    if filter != Filter::default() && filter.family().is_none() {
        // Fails with an error that lists the candidate families.
        filter.key()?;
    }
    Ok(filter.family())
}

/// The name of the value of `field` in `key`, or an empty string if the field is unset.
pub fn get_field_value(key: Key, field: Field) -> &'static str {
    SymbolTable::linked().get_name(key, field).unwrap_or_default()
}

/// Converts a field of `key` with `from_code`. Fails if the field is unset or unknown.
pub fn decode_field<T>(key: Key, field: Field, from_code: fn(u32) -> Option<T>) -> Result<T> {
    from_code(key.code(field)).with_context(|| format!("`{key}` has no valid `{field}`"))
}

/// Such as `gated(query, key, value) = sigmoid(query + key) * value`.
pub fn format_op(op: &SpecOp) -> String {
    format!("{}({}) = {}", op.name, op.operand_names.join(", "), op.format_formula())
}

pub fn op_to_json(op: &SpecOp) -> Value {
    json!({ "name": op.name, "operands": op.operand_names, "formula": op.format_formula() })
}

/// The first lines of a report: the tuple, and the formula of its op if a spec defines that.
pub fn describe_tuple(key: Key) -> Vec<(&'static str, String)> {
    let formula = SymbolTable::linked().find_op(key).map(|op| ("formula", format_op(op)));
    [("tuple", key.to_string())].into_iter().chain(formula).collect()
}

pub fn fields_to_json(key: Key) -> Map<String, Value> {
    create_json_object(
        SymbolTable::linked().get_names(key).map(|(field, value)| (field.name(), value)),
    )
}

pub fn specialization_to_json(specialization: &Specialization) -> Value {
    let mut object = fields_to_json(specialization.key());
    object.insert("file".into(), json!(specialization.file()));
    object.insert("line".into(), json!(specialization.line()));
    if let Some(op) = SymbolTable::linked().find_op(specialization.key()) {
        object.insert("definition".into(), op_to_json(op));
    }
    object.into()
}

pub fn format_location(specialization: &Specialization) -> String {
    format!("{}:{}", specialization.file(), specialization.line())
}

/// The `[[kernel]]` table that lists one tuple. The values must need no TOML escaping.
pub fn format_spec_entry<'a>(fields: impl IntoIterator<Item = (Field, &'a str)>) -> String {
    let lines = fields.into_iter().map(|(field, value)| format!("{field} = \"{value}\"\n"));
    std::iter::once("[[kernel]]\n".to_owned()).chain(lines).collect()
}
