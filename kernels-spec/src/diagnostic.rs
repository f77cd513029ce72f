//! Spec source files, and diagnostics with spans in them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::limits;

/// The name and text of a spec file.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file's name in diagnostics and in the registry.
    pub name: String,
    /// The TOML source.
    pub text: String,
}

impl Source {
    /// Reads the file at `path`. Diagnostics refer to it as `name`.
    pub fn read(path: &Path, name: &str) -> Result<Self, Diagnostics> {
        let read_error = |cause| Diagnostics(vec![format!("error: cannot read {name}: {cause}")]);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limits::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| read_error(error.to_string()))?;
        if bytes.len() > limits::MAX_FILE_BYTES {
            return Err(read_error(format!(
                "a spec has at most {} bytes; split it",
                limits::MAX_FILE_BYTES
            )));
        }
        let text = String::from_utf8(bytes)
            .map_err(|error| read_error(format!("{error}; save it as UTF-8")))?;
        Ok(Self { name: name.to_owned(), text })
    }

    /// The byte offset of the start of each line.
    pub(crate) fn line_starts(&self) -> Vec<usize> {
        let after_newlines = self.text.match_indices('\n').map(|(offset, _)| offset + 1);
        std::iter::once(0).chain(after_newlines).collect()
    }
}

/// The rendered diagnostics, each with its file, line, column and source snippet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(Vec<String>);

impl Diagnostics {
    /// The rendered messages.
    pub fn messages(&self) -> &[String] {
        &self.0
    }

    /// Renders and appends the `diagnostics` of `source`, in source order.
    pub(crate) fn report(&mut self, source: &Source, mut diagnostics: Vec<Diagnostic>) {
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        diagnostics.dedup();
        for Diagnostic { span, message } in diagnostics.into_iter().take(limits::MAX_DIAGNOSTICS) {
            let snippet = Snippet::source(&source.text)
                .path(&source.name)
                .annotation(AnnotationKind::Primary.span(span));
            let report = [Level::ERROR.primary_title(message).element(snippet)];
            self.0.push(Renderer::plain().render(&report));
        }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n\n"))
    }
}

impl std::error::Error for Diagnostics {}

#[derive(PartialEq)]
pub(crate) struct Diagnostic {
    pub span: Range<usize>,
    pub message: String,
}

impl Diagnostic {
    pub fn new(span: Range<usize>, message: impl ToString) -> Self {
        Self { span, message: message.to_string() }
    }
}
