//! Replaces a file so that a crash leaves either its old or its new contents.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::destination::get_directory;
use crate::signals::check_interrupt;

/// The most bytes written between two checks for a deferred signal.
const MAX_WRITE_BYTES: usize = 8 << 20;

/// Complete contents in a temporary file beside `target`. Dropping it deletes that file.
pub struct AtomicFile {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl AtomicFile {
    pub fn create(
        target: PathBuf,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Self> {
        // `tempfile`'s own constructors would make the file readable only by its owner.
        let temporary = tempfile::Builder::new()
            .make_in(get_directory(&target), |path| File::create_new(path))?;
        let file = temporary.as_file();
        if let Ok(replaced) = fs::metadata(&target) {
            file.set_permissions(replaced.permissions())?;
        }
        write(&mut InterruptibleWriter(file))?;
        // Without this, the rename can reach the disk before the data.
        file.sync_all()?;
        Ok(Self { temporary, target })
    }

    pub fn commit(self) -> io::Result<()> {
        self.temporary.persist(&self.target)?;
        // Not every directory can be opened and synced. A lost rename only leaves the old file.
        _ = File::open(get_directory(&self.target)).and_then(|directory| directory.sync_all());
        Ok(())
    }
}

struct InterruptibleWriter<'a>(&'a File);

impl Write for InterruptibleWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_interrupt()?;
        self.0.write(&bytes[..bytes.len().min(MAX_WRITE_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
