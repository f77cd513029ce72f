//! The commands that inspect the registry, specs and files without running a kernel.

mod coverage;
mod explain;
mod list;
mod merged_table;
mod specs;
mod suggest;

use std::path::Path;

use anyhow::Result;
use serde_json::json;

pub use self::coverage::coverage;
pub use self::explain::{explain, explanation_to_json};
pub use self::list::list;
pub use self::specs::{check, expand};
pub use self::suggest::suggest;
use crate::files;
use crate::report::{Report, format_labeled, format_unused};

pub fn info(file: &Path) -> Result<Report> {
    let files::DataFile { contents, metadata } = files::read(file)?;
    let (shape, entry_count, dtype) =
        (contents.shape(), contents.entry_count(), contents.dtype().name());
    let kind = match contents {
        files::Contents::Dense(_) => "dense array",
        files::Contents::Matrix(_) => "sparse matrix",
        files::Contents::Coo(_) => "sparse array",
        files::Contents::Edges(_) => "edge list",
    };
    let mut lines = vec![
        ("kind", kind.into()),
        ("shape", format!("{shape:?}")),
        ("entries", entry_count.to_string()),
        ("dtype", dtype.into()),
    ];
    let mut json = json!({ "kind": kind, "shape": shape, "entries": entry_count, "dtype": dtype });
    if let Some(direction) = metadata.direction.get_name() {
        lines.push(("direction", direction.into()));
        json["direction"] = json!(direction);
    }
    if let Some(line) = format_unused(&metadata.unused) {
        lines.push(line);
        json["unused"] = json!(metadata.unused);
    }
    Ok(Report::new(format_labeled(lines), json))
}
