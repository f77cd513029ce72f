//! Writes results to the path that `--out` names.

mod atomic_file;
mod destination;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::atomic_file::AtomicFile;
use self::destination::{Destination, is_null_device};
use super::Output;
use crate::report::ReportStream;
use crate::signals::{check_interrupt, defer_signals};

/// Extensions that imply no other file format.
const ALLOWED_EXTENSIONS: [&str; 8] = ["npy", "out", "tmp", "temp", "part", "new", "old", "bak"];

#[derive(Default)]
pub struct SavedFiles {
    pub paths: Vec<PathBuf>,
    /// A stream that none of the files is open on.
    pub report_stream: ReportStream,
}

/// Rejects a path whose extension implies another format than `.npy`.
pub fn check_extension(path: PathBuf) -> Result<PathBuf, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    // Suffixes such as `.001`, or the ten random characters of `mktemp`, name no format.
    let is_format = extension.contains(char::is_alphabetic)
        && extension.chars().all(char::is_alphanumeric)
        && (extension.len() < 10 || extension == "safetensors");
    if is_format && !ALLOWED_EXTENSIONS.contains(&&extension[..]) {
        let suggestion = path.with_extension("").with_extension("npy");
        return Err(format!(
            "the only output format is NumPy's .npy, not .{extension}; write {} instead",
            suggestion.display()
        ));
    }
    Ok(path)
}

/// Writes one output to `out`, or each of several to `OUT.NAME.npy`. No file is replaced until all
/// are complete.
pub fn save_outputs(out: &Path, outputs: &[(&str, &dyn Output)]) -> Result<SavedFiles> {
    let paths: Vec<_> = if outputs.len() == 1 || is_null_device(out) {
        vec![out.to_owned(); outputs.len()]
    } else {
        let names: Vec<_> = outputs.iter().map(|&(name, _)| name).collect();
        ensure!(
            out.is_dir() || matches!(Destination::resolve(out), Destination::RegularFile(_)),
            "--out {} is a stream and holds one array, but the results are {}; give a file name",
            out.display(),
            names.join(", ")
        );
        names.iter().map(|name| out.with_extension(format!("{name}.npy"))).collect()
    };
    let report_stream = destination::choose_report_stream(&paths);
    let describe = |path: &Path| format!("cannot write {}", path.display());

    // Streams go first, since they can block for as long as their reader does.
    let mut regular_files = Vec::new();
    for (path, &(_, output)) in paths.iter().zip(outputs) {
        let stream = match Destination::resolve(path) {
            Destination::RegularFile(target) => {
                regular_files.push((path, target, output));
                continue;
            }
            Destination::Stdout => destination::duplicate_stdout(),
            Destination::Stream => File::create(path),
        };
        let write = || output.write_npy(&mut stream?);
        write().with_context(|| describe(path))?;
    }
    defer_signals(|| -> Result<()> {
        let mut complete_files = Vec::new();
        for (path, target, output) in regular_files {
            let file = AtomicFile::create(target, |writer| output.write_npy(writer));
            complete_files.push((path, file.with_context(|| describe(path))?));
        }
        check_interrupt()?;
        complete_files
            .into_iter()
            .try_for_each(|(path, file)| file.commit().with_context(|| describe(path)))
    })?;
    Ok(SavedFiles { paths, report_stream })
}
