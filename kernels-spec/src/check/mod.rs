//! Semantic checks: expands parsed entries into valid, distinct tuples.

mod names;
mod ops;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use self::names::{ALL, check_new_value, create_conflict_error, is_newer_than_format};
use self::ops::OpScope;
use crate::diagnostic::Diagnostic;
use crate::families::InvalidTuple;
use crate::parse::{Document, Entry, Setting, SpannedString, parse};
use crate::{
    Diagnostics, Family, Field, Filter, Key, Source, SpecOp, SymbolTable, UNNAMED_OP, limits,
};

/// A checked spec file.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The file's name.
    pub name: String,
    /// The built-in names, the file's custom names, and the ops of all files built with it.
    pub symbols: SymbolTable,
    /// The ops that the file defines.
    pub ops: Vec<SpecOp>,
    /// The tuples that the file lists.
    pub tuples: Vec<Tuple>,
}

/// A valid tuple and the line of the entry that lists it.
#[derive(Clone, Copy, Debug)]
pub struct Tuple {
    /// The tuple.
    pub key: Key,
    /// The line of its `[[kernel]]`, from 1.
    pub line: u32,
}

/// The `.toml` files in `directory`, sorted by name.
pub fn spec_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden
            && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    });
    paths.sort();
    Ok(paths)
}

/// Checks spec files that are built together, reporting all of their errors at once.
pub fn check(sources: &[Source]) -> Result<Vec<Spec>, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let mut listed_at: HashMap<Key, (&str, u32)> = HashMap::new();
    let (mut specs, mut scope) = (Vec::new(), OpScope::default());
    let parsed_files = Vec::from_iter(sources.iter().map(|source| {
        let mut file_diagnostics = Vec::new();
        let document = parse(&source.text, &mut file_diagnostics);
        let ops = scope.declare_ops(source, &document.ops, &mut file_diagnostics);
        (source, document, ops, file_diagnostics)
    }));
    for (source, document, ops, file_diagnostics) in parsed_files {
        let mut checker = Checker {
            document: &document,
            file_ops: &ops,
            invalid_op_names: &scope.invalid_names,
            symbols: SymbolTable { custom: Vec::new(), ops: scope.ops.clone() },
            diagnostics: file_diagnostics,
            combination_count: 0,
            value_count: 0,
        };
        checker.declare_custom_names();
        checker.check_group_names();

        let line_starts = source.line_starts();
        let mut tuples = Vec::new();
        for entry in &document.entries {
            let line = line_starts.partition_point(|&start| start <= entry.span.start) as u32;
            let keys = checker.expand_entry(entry);
            if let Some((&key, (file, line))) =
                keys.iter().find_map(|key| listed_at.get_key_value(key))
            {
                let tuple = checker.symbols.describe(key);
                let fix = "remove it from one entry, or `exclude` it";
                let message = format!("`{tuple}` is already listed at {file}:{line}; {fix}");
                checker.report(entry.span.clone(), message);
            }
            for key in keys {
                listed_at.entry(key).or_insert((&source.name, line));
                tuples.push(Tuple { key, line });
            }
        }
        diagnostics.report(source, checker.diagnostics);
        specs.push(Spec { name: source.name.clone(), symbols: checker.symbols, ops, tuples });
    }
    if diagnostics.messages().is_empty() { Ok(specs) } else { Err(diagnostics) }
}

struct Checker<'a> {
    document: &'a Document,
    file_ops: &'a [SpecOp],
    invalid_op_names: &'a [String],
    symbols: SymbolTable,
    diagnostics: Vec<Diagnostic>,
    /// Running totals over the entries checked so far.
    combination_count: usize,
    value_count: usize,
}

impl<'a> Checker<'a> {
    fn report(&mut self, span: Range<usize>, message: impl ToString) {
        self.diagnostics.push(Diagnostic::new(span, message));
    }

    fn declare_custom_names(&mut self) {
        for Setting { field, span, values } in &self.document.custom {
            if !matches!(field, Field::Op | Field::Reducer) {
                self.report(
                    span.clone(),
                    format!("`{field}` cannot be custom; `op` and `reducer` can"),
                );
                continue;
            }
            for value in values {
                let name = value.get_ref().to_ascii_lowercase();
                match check_new_value(&self.symbols, *field, "a custom name", value) {
                    Err(_) if *field == Field::Op && is_newer_than_format(&name) => {
                        self.symbols.custom.push((*field, name));
                    }
                    Ok(name) => self.symbols.custom.push((*field, name)),
                    Err(diagnostic) => self.diagnostics.push(diagnostic),
                }
            }
        }
    }

    /// A group may shadow an alias of a dtype, the op of another file or a name that is newer than the
    /// format, but no other value.
    fn check_group_names(&mut self) {
        let mut reserved_names = vec![ALL];
        for &field in Field::ALL {
            let values = self.symbols.values(None, field).into_iter();
            let values = values.filter(|value| !self.is_op_of_other_file(value.1));
            reserved_names.extend(values.map(|value| value.0));
            reserved_names.extend(field.groups().iter().map(|group| group.0));
        }
        reserved_names.retain(|name| !is_newer_than_format(name));
        for (name, _) in &self.document.groups {
            let text = name.get_ref();
            if reserved_names.iter().any(|reserved| reserved.eq_ignore_ascii_case(text)) {
                self.diagnostics.push(create_conflict_error(text, name));
            }
        }
    }

    fn is_op_of_other_file(&self, code: u32) -> bool {
        let has_code = |op: &SpecOp| op.code == code;
        self.symbols.ops.iter().any(has_code) && !self.file_ops.iter().any(has_code)
    }

    /// The members of the group named `value`, or `value` itself if there is no such group.
    fn expand_group(&self, value: &'a SpannedString) -> &'a [SpannedString] {
        let mut groups = self.document.groups.iter();
        let group = groups.find(|group| group.0.get_ref().eq_ignore_ascii_case(value.get_ref()));
        group.map_or(std::slice::from_ref(value), |group| &group.1)
    }

    /// Counts the values of `entry` before any is resolved. Returns false once the file exceeds
    /// `MAX_VALUES`, and reports only the first entry that does.
    fn check_value_limit(&mut self, entry: &'a Entry) -> bool {
        if self.value_count > limits::MAX_VALUES {
            return false;
        }
        let settings = entry.settings.iter().chain(entry.exclusions.iter().flatten());
        let values = settings.flat_map(|setting| &setting.values);
        self.value_count += values.map(|value| self.expand_group(value).len()).sum::<usize>();
        if self.value_count > limits::MAX_VALUES {
            let limit = format!("its limit of {} values, with groups expanded", limits::MAX_VALUES);
            self.report(entry.span.clone(), format!("this entry takes the file past {limit}"));
        }
        self.value_count <= limits::MAX_VALUES
    }

    /// The values that each setting allows. The settings of an exclusion refine `entry_filter`.
    fn build_filter(&mut self, entry_filter: Option<&Filter>, settings: &'a [Setting]) -> Filter {
        let mut filter = Filter::default();
        for Setting { field, values, .. } in settings {
            let family = entry_filter.and_then(Filter::family).or(filter.family());
            let (wildcards, names): (Vec<_>, Vec<_>) = values
                .iter()
                .flat_map(|value| self.expand_group(value))
                .partition(|&value| is_all(value));
            let mut codes = match wildcards.first() {
                None => Vec::new(),
                Some(wildcard) if *field == Field::Selectors => match entry_filter {
                    None => self.expand_selector_wildcard(filter.codes(Field::Op), wildcard),
                    Some(entry_filter) => {
                        [&self.symbols.list_selectors(&[]), entry_filter.codes(*field)].concat()
                    }
                },
                // Adding an op to one file must not add tuples to another.
                Some(_) => {
                    let codes =
                        self.symbols.values(family, *field).into_iter().map(|value| value.1);
                    codes.filter(|&code| !self.is_op_of_other_file(code)).collect()
                }
            };
            for name in names {
                codes.extend(self.resolve_value(family, *field, name));
            }
            codes.sort_unstable();
            codes.dedup();
            filter.allowed[*field as usize] = codes;
        }
        filter
    }

    fn expand_selector_wildcard(&mut self, op_codes: &[u32], wildcard: &SpannedString) -> Vec<u32> {
        let max_count = SymbolTable::MAX_ENUMERATED_OPERANDS;
        let mut ops = self.symbols.ops.iter().filter(|op| op_codes.contains(&op.code));
        if let Some(op) = ops.find(|op| op.operand_names.len() > max_count) {
            let (name, count) = (&op.name, op.operand_names.len());
            let limit = format!("`all` covers ops of at most {max_count} operands");
            self.report(
                wildcard.span(),
                format!("{limit}, and `{name}` has {count}; list its selectors"),
            );
        }
        self.symbols.list_selectors(op_codes)
    }

    fn resolve_value(
        &mut self,
        family: Option<Family>,
        field: Field,
        value: &SpannedString,
    ) -> Vec<u32> {
        let is_op =
            |name: &str| field == Field::Op && name.eq_ignore_ascii_case(value.get_ref().trim());
        if self.diagnostics.len() > limits::MAX_DIAGNOSTICS {
            return Vec::new();
        }
        if is_op(UNNAMED_OP) {
            let fix = "define the formula in an `[[op]]` table, and list its name";
            self.report(value.span(), format!("no spec can list the op `{UNNAMED_OP}`; {fix}"));
            return Vec::new();
        }
        self.symbols.codes(family, field, value.get_ref()).unwrap_or_else(|error| {
            self.report(value.span(), error);
            Vec::new()
        })
    }

    /// Whether `entry` names an op whose `[[op]]` table has an error.
    fn has_invalid_op(&self, entry: &'a Entry) -> bool {
        let settings = entry.settings.iter().chain(entry.exclusions.iter().flatten());
        let values = settings
            .filter(|setting| setting.field == Field::Op)
            .flat_map(|setting| &setting.values);
        values.flat_map(|value| self.expand_group(value)).any(|value| {
            self.invalid_op_names.iter().any(|name| name.eq_ignore_ascii_case(value.get_ref()))
        })
    }

    /// The valid tuples of an entry.
    fn expand_entry(&mut self, entry: &'a Entry) -> Vec<Key> {
        if self.diagnostics.len() > limits::MAX_DIAGNOSTICS
            || !self.check_value_limit(entry)
            || self.has_invalid_op(entry)
        {
            return Vec::new();
        }
        let previous_diagnostic_count = self.diagnostics.len();
        let filter = self.build_filter(None, &entry.settings);
        let exclusions: Vec<_> = entry
            .exclusions
            .iter()
            .map(|settings| self.build_filter(Some(&filter), settings))
            .collect();
        if !entry.is_well_formed || self.diagnostics.len() > previous_diagnostic_count {
            return Vec::new();
        }
        let (Some(family), 0 | 1) = (filter.family(), filter.codes(Field::Family).len()) else {
            let families = Family::NAMES.join("`, `");
            self.report(entry.span.clone(), format!("an entry needs one `family`: `{families}`"));
            return Vec::new();
        };

        let mut keys = Vec::new();
        let mut reported_fields = Vec::new();
        for key in self.expand_product(family, &filter, entry) {
            let completed = self.symbols.complete_key(key);
            let key = *completed.as_ref().unwrap_or(&key);
            if exclusions.iter().any(|exclusion| exclusion.matches(key)) {
                continue;
            }
            let Err(InvalidTuple { field, reason }) = completed else {
                keys.push(key);
                continue;
            };
            let setting = entry.settings.iter().find(|setting| setting.field == field);
            if reported_fields.contains(&field)
                || setting.is_some_and(|setting| setting.values.iter().any(is_all))
            {
                continue;
            }
            reported_fields.push(field);
            match setting {
                None => self.report(entry.span.clone(), reason),
                Some(setting) => {
                    let tuple = self.symbols.describe(key);
                    self.report(
                        setting.span.clone(),
                        format!("impossible tuple `{tuple}`: {reason}"),
                    );
                }
            }
        }
        if keys.is_empty() && self.diagnostics.len() == previous_diagnostic_count {
            self.report(entry.span.clone(), "this entry leaves no valid tuple; widen or remove it");
        }
        keys
    }

    fn expand_product(&mut self, family: Family, filter: &Filter, entry: &Entry) -> Vec<Key> {
        let count =
            filter.allowed.iter().map(|codes| codes.len().max(1)).fold(1, usize::saturating_mul);
        if count > limits::MAX_COMBINATIONS - self.combination_count {
            let limit = format!("taking the file past its limit of {}", limits::MAX_COMBINATIONS);
            let message =
                format!("this entry makes {count} combinations, {limit}; list fewer values");
            self.report(entry.span.clone(), message);
            return Vec::new();
        }
        self.combination_count += count;
        entry.settings.iter().fold(vec![Key::new(family)], |keys, &Setting { field, .. }| {
            let codes = filter.codes(field);
            keys.iter()
                .flat_map(|key| codes.iter().map(move |&code| key.with(field, code)))
                .collect()
        })
    }
}

fn is_all(value: &SpannedString) -> bool {
    value.get_ref().eq_ignore_ascii_case(ALL)
}
