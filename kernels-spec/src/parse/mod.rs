//! Parses TOML into entries whose values carry their source spans.

mod string_span;

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(crate) use self::string_span::map_to_source;
use crate::diagnostic::Diagnostic;
use crate::{Field, NameError, limits};

/// The newest spec format this version reads.
const VERSION: &str = "1";

pub(crate) type SpannedString = Spanned<String>;

/// A field and its listed values.
pub(crate) struct Setting {
    pub field: Field,
    pub span: Range<usize>,
    pub values: Vec<SpannedString>,
}

/// One `[[kernel]]` table.
pub(crate) struct Entry {
    pub span: Range<usize>,
    pub settings: Vec<Setting>,
    pub exclusions: Vec<Vec<Setting>>,
    /// False if the entry had a parse error, which suppresses follow-on diagnostics.
    pub is_well_formed: bool,
}

/// One `[[op]]` table.
pub(crate) struct OpTable {
    pub span: Range<usize>,
    pub name: SpannedString,
    /// The operands and the formula, or `None` if the table had a parse error.
    pub definition: Option<(Vec<SpannedString>, SpannedString)>,
}

#[derive(Default)]
pub(crate) struct Document {
    pub ops: Vec<OpTable>,
    pub custom: Vec<Setting>,
    pub groups: Vec<(SpannedString, Vec<SpannedString>)>,
    pub entries: Vec<Entry>,
}

type Value<'a> = Spanned<DeValue<'a>>;

pub(crate) fn parse(text: &str, diagnostics: &mut Vec<Diagnostic>) -> Document {
    let mut document = Document::default();
    let (root, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        diagnostics.extend(
            errors
                .iter()
                .map(|error| Diagnostic::new(error.span().unwrap_or(0..0), error.message())),
        );
        return document;
    }
    let mut parser = Parser { diagnostics };
    for (name, value) in root.get_ref() {
        match name.get_ref().to_ascii_lowercase().as_str() {
            "kernel" => {
                let tables = parser.parse_tables(value, "a `[[kernel]]` table");
                document.entries.extend(tables.into_iter().map(|table| parser.parse_entry(table)));
            }
            "op" => {
                let tables = parser.parse_tables(value, "an `[[op]]` table");
                document.ops.extend(tables.into_iter().filter_map(|table| parser.parse_op(table)));
            }
            "custom" => {
                for table in parser.parse_tables(value, "a `[custom]` table") {
                    document.custom.extend(parser.parse_settings(table.get_ref().iter()));
                }
            }
            "groups" => {
                let tables = parser.parse_tables(value, "a `[groups]` table");
                for (name, members) in tables.iter().flat_map(|table| *table.get_ref()) {
                    let name = SpannedString::new(name.span(), name.get_ref().to_string());
                    document.groups.push((name, parser.parse_values(members)));
                }
            }
            "version"
                if value
                    .get_ref()
                    .as_integer()
                    .is_some_and(|version| version.as_str() == VERSION) => {}
            "version" => parser.report(value.span(), format!("expected spec version {VERSION}")),
            _ => {
                let known = ["kernel", "op", "groups", "custom", "version"];
                parser.report(name.span(), NameError::unknown("section", name.get_ref(), known));
            }
        }
    }
    document.entries.sort_by_key(|entry| entry.span.start);

    let groups = document.groups.iter().map(|group| &group.0).nth(limits::MAX_NAMES);
    let custom = document.custom.iter().flat_map(|setting| &setting.values).nth(limits::MAX_NAMES);
    let ops = document.ops.iter().map(|table| &table.name).nth(limits::MAX_NAMES);
    if let Some(name) = groups.or(custom).or(ops) {
        let limit = format!(
            "a file has at most {} groups, and as many custom names and ops",
            limits::MAX_NAMES
        );
        parser.report(name.span(), limit);
        return Document::default();
    }
    document
}

struct Parser<'a> {
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl Parser<'_> {
    fn report(&mut self, span: Range<usize>, message: impl ToString) {
        self.diagnostics.push(Diagnostic::new(span, message));
    }

    fn report_type_mismatch(&mut self, value: &Value, expected: &str) {
        self.report(
            value.span(),
            format!("expected {expected}, found {}", value.get_ref().type_str()),
        );
    }

    fn parse_entry(&mut self, table: Spanned<&DeTable>) -> Entry {
        let previous_diagnostic_count = self.diagnostics.len();
        let (excluded, fields): (Vec<_>, Vec<_>) = table
            .get_ref()
            .iter()
            .partition(|(name, _)| name.get_ref().eq_ignore_ascii_case("exclude"));
        let settings = self.parse_settings(fields);
        let mut exclusions = Vec::new();
        for (_, value) in excluded {
            for table in self.parse_tables(value, "a table such as `{ op = \"div\" }`") {
                exclusions.push(self.parse_settings(table.get_ref().iter()));
            }
        }
        if exclusions.len() > limits::MAX_EXCLUSIONS {
            let limit = format!("an entry has at most {} exclusions", limits::MAX_EXCLUSIONS);
            self.report(table.span(), format!("{limit}; use lists in them, or split it"));
        }
        let is_well_formed = self.diagnostics.len() == previous_diagnostic_count;
        Entry { span: table.span(), settings, exclusions, is_well_formed }
    }

    /// `None` if the table has no name.
    fn parse_op(&mut self, table: Spanned<&DeTable>) -> Option<OpTable> {
        const FIELDS: [&str; 3] = ["name", "operands", "formula"];
        let previous_diagnostic_count = self.diagnostics.len();
        let mut values = [None; FIELDS.len()];
        for (field, value) in *table.get_ref() {
            let (span, field) = (field.span(), field.get_ref());
            match FIELDS.iter().position(|known| known.eq_ignore_ascii_case(field)) {
                None => self.report(span, NameError::unknown("field", field, FIELDS)),
                Some(index) if values[index].is_some() => {
                    self.report(span, format!("`{field}` is given twice; remove one"));
                }
                Some(index) => values[index] = Some(value),
            }
        }
        if self.diagnostics.len() == previous_diagnostic_count
            && let Some(index) = values.iter().position(Option::is_none)
        {
            let fix = "an op has a `name`, a list of `operands` and a `formula`";
            self.report(table.span(), format!("missing field `{}`; {fix}", FIELDS[index]));
        }
        let [name, operands, formula] = values;
        if let Some(operands) = operands.filter(|operands| as_list(operands).is_empty()) {
            self.report(operands.span(), "an op has at least one operand; add a name");
        }
        let operands = operands.map_or(&[][..], as_list).iter();
        let operands = operands.filter_map(|operand| self.parse_string(operand)).collect();
        let [name, formula] = [name, formula].map(|value| self.parse_string(value?));
        let is_well_formed = self.diagnostics.len() == previous_diagnostic_count;
        let definition = formula.filter(|_| is_well_formed).map(|formula| (operands, formula));
        Some(OpTable { span: table.span(), name: name?, definition })
    }

    fn parse_settings<'t, 'i: 't>(
        &mut self,
        fields: impl IntoIterator<Item = (&'t Spanned<toml::de::DeString<'i>>, &'t Value<'i>)>,
    ) -> Vec<Setting> {
        let mut settings: Vec<Setting> = Vec::new();
        for (name, value) in fields {
            match name.get_ref().parse() {
                Ok(field) if settings.iter().any(|setting| setting.field == field) => {
                    self.report(name.span(), format!("`{field}` is given twice; use one list"));
                }
                Ok(field) => {
                    settings.push(Setting {
                        field,
                        span: value.span(),
                        values: self.parse_values(value),
                    });
                }
                Err(_) => {
                    let known = Field::NAMES.iter().copied().chain(["exclude"]);
                    self.report(name.span(), NameError::unknown("field", name.get_ref(), known));
                }
            }
        }
        settings.sort_by_key(|setting| setting.field);
        settings
    }

    fn parse_values(&mut self, value: &Value) -> Vec<SpannedString> {
        if as_list(value).is_empty() {
            self.report(value.span(), "an empty list selects no kernel; add a value");
        }
        as_list(value).iter().filter_map(|item| self.parse_string(item)).collect()
    }

    fn parse_string(&mut self, value: &Value) -> Option<SpannedString> {
        let text = value.get_ref().as_str();
        if text.is_none() {
            self.report_type_mismatch(value, "a string");
        }
        Some(SpannedString::new(value.span(), text?.to_owned()))
    }

    fn parse_tables<'t, 'i>(
        &mut self,
        value: &'t Value<'i>,
        expected: &str,
    ) -> Vec<Spanned<&'t DeTable<'i>>> {
        let mut tables = Vec::new();
        for item in as_list(value) {
            match item.get_ref().as_table() {
                Some(table) => tables.push(Spanned::new(item.span(), table)),
                None => self.report_type_mismatch(item, expected),
            }
        }
        tables
    }
}

fn as_list<'t, 'i>(value: &'t Value<'i>) -> &'t [Value<'i>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items)
}
