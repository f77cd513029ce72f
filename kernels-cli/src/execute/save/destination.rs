//! Classifies an output path, and compares it with the standard streams.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::report::ReportStream;

const STDOUT_PATH: &str = "-";
/// Linux's limit for one path lookup.
const MAX_SYMLINKS: usize = 40;

pub enum Destination {
    /// The path to rename a finished file to, with symbolic links followed. It may not exist yet.
    RegularFile(PathBuf),
    Stdout,
    /// A device, a pipe or an inherited descriptor, which is written in place.
    Stream,
}

impl Destination {
    pub fn resolve(path: &Path) -> Self {
        match find_regular_file(path) {
            Some(target) => Self::RegularFile(target),
            None if is_stdout(path) => Self::Stdout,
            None => Self::Stream,
        }
    }
}

fn find_regular_file(path: &Path) -> Option<PathBuf> {
    let mut target = (path != STDOUT_PATH).then(|| path.to_owned())?;
    for _ in 0..MAX_SYMLINKS {
        let directory = get_directory(&target);
        // A descriptor's link may lead to a regular file, but a rename would detach that from it.
        let is_descriptor = directory.canonicalize().is_ok_and(|directory| {
            directory.starts_with("/proc") || directory == Path::new("/dev/fd")
        });
        match target.read_link() {
            _ if is_descriptor => return None,
            Ok(link) => target = directory.join(link),
            Err(_) => return (target.is_file() || !target.exists()).then_some(target),
        }
    }
    None
}

pub fn get_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Must be called before any of `output_paths` is replaced.
pub fn choose_report_stream(output_paths: &[PathBuf]) -> ReportStream {
    let mut paths = output_paths.iter().filter(|path| !is_null_device(path));
    match paths.find(|path| is_stdout(path)) {
        None => ReportStream::Stdout,
        Some(_) if is_stderr_same_as_stdout() => ReportStream::Discard,
        Some(_) => ReportStream::Stderr,
    }
}

fn is_stdout(path: &Path) -> bool {
    path == STDOUT_PATH || is_same_file(fs::metadata(path), get_stdout_metadata())
}

pub fn is_null_device(path: &Path) -> bool {
    is_same_file(fs::metadata(path), fs::metadata("/dev/null"))
}

fn get_stdout_metadata() -> io::Result<fs::Metadata> {
    duplicate_stdout()?.metadata()
}

cfg_select! {
    unix => {
        use std::os::fd::AsFd;
        use std::os::unix::fs::MetadataExt;

        /// Unlike a reopened `/dev/stdout`, it shares the offset and append mode, and can be a socket.
        pub fn duplicate_stdout() -> io::Result<File> {
            io::stdout().as_fd().try_clone_to_owned().map(File::from)
        }

        fn is_stderr_same_as_stdout() -> bool {
            let stderr = io::stderr().as_fd().try_clone_to_owned().map(File::from);
            is_same_file(stderr.and_then(|file| file.metadata()), get_stdout_metadata())
        }

        fn is_same_file(left: io::Result<fs::Metadata>, right: io::Result<fs::Metadata>) -> bool {
            let get_id = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
            matches!((left.map(get_id), right.map(get_id)), (Ok(left), Ok(right)) if left == right)
        }
    }
    _ => {
        use std::os::windows::io::AsHandle;

        pub fn duplicate_stdout() -> io::Result<File> {
            io::stdout().as_handle().try_clone_to_owned().map(File::from)
        }

        fn is_stderr_same_as_stdout() -> bool {
            false
        }

        fn is_same_file(_: io::Result<fs::Metadata>, _: io::Result<fs::Metadata>) -> bool {
            false
        }
    }
}
