//! What a command prints.

use comfy_table::{CellAlignment, Table};
use serde_json::{Map, Value};

/// The width that long lists are wrapped to.
pub const MAX_WIDTH: usize = 100;

/// A command's output, as text and as JSON.
pub struct Report {
    text: String,
    json: Value,
    pub succeeded: bool,
    pub stream: ReportStream,
}

/// Where a report is printed.
#[derive(Clone, Copy, Default)]
pub enum ReportStream {
    #[default]
    Stdout,
    /// Standard output holds a result.
    Stderr,
    /// Both standard streams are open on the file that holds a result.
    Discard,
}

impl Report {
    pub fn new(text: impl Into<String>, json: Value) -> Self {
        Self { text: text.into(), json, succeeded: true, stream: ReportStream::Stdout }
    }

    /// A report that makes the command exit with a failure code.
    pub fn failure(text: String, json: Value) -> Self {
        Self { text, json, succeeded: false, stream: ReportStream::Stdout }
    }

    pub fn with_stream(self, stream: ReportStream) -> Self {
        Self { stream, ..self }
    }

    pub fn render(&self, as_json: bool) -> String {
        if as_json { format!("{:#}", self.json) } else { self.text.trim_end().to_owned() }
    }
}

/// The column at which [`format_labeled`] starts a value.
pub const VALUE_COLUMN: usize = 12;

/// Labels in one column and their values in the next. An empty label continues the one above.
pub fn format_labeled<'a>(lines: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let format_line = |(label, value): (&str, String)| {
        format!("{label:<0$}  {1}\n", VALUE_COLUMN - 2, indent_continuations(&value, VALUE_COLUMN))
    };
    lines.into_iter().map(format_line).collect()
}

/// Indents every line of `text` but the first.
pub fn indent_continuations(text: &str, width: usize) -> String {
    text.replace('\n', &format!("\n{:width$}", ""))
}

/// Breaks `text` into lines of at most `width` bytes, at spaces. A longer word also breaks after a
/// `|` or a `/`.
pub fn wrap_text(text: &str, width: usize) -> String {
    let (mut wrapped, mut line_len) = (String::new(), 0);
    for word in text.split(' ') {
        let separators: &[char] = if word.len() > width { &['|', '/'] } else { &[] };
        for (index, part) in word.split_inclusive(separators).enumerate() {
            let space = if index == 0 && line_len > 0 { " " } else { "" };
            let fits = line_len == 0 || line_len + space.len() + part.len() <= width;
            wrapped.extend([if fits { space } else { "\n" }, part]);
            line_len = part.len() + if fits { line_len + space.len() } else { 0 };
        }
    }
    wrapped
}

/// Formats a table with the first column left-aligned and the others right-aligned.
pub fn format_table(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// The report line for a file's unused arrays or columns, if it has any.
pub fn format_unused(names: &[String]) -> Option<(&'static str, String)> {
    (!names.is_empty()).then(|| ("unused", format!("{names:?}")))
}

/// A JSON object of strings. Unlike `collect`, `extend` instantiates no sort.
pub fn create_json_object<'a>(
    entries: impl Iterator<Item = (&'a str, &'a str)>,
) -> Map<String, Value> {
    let mut object = Map::new();
    object.extend(entries.map(|(name, value)| (name.to_owned(), value.into())));
    object
}

#[test]
fn wrap_text_breaks_only_words_that_exceed_the_width() {
    assert_eq!(wrap_text("ab cd e=f|g hi=jk|lm|no p", 7), "ab cd\ne=f|g\nhi=jk|\nlm|no p");
}
