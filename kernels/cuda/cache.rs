//! The on-disk cache of compiled kernels.
//!
//! An entry is a checksum followed by an image. It is created by an atomic rename, so processes
//! need no lock. Any error is treated as a cache miss, which costs a recompilation.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use sha2::{Digest, Sha256};

type Hash = [u8; 32];

/// The location of one compiled kernel in the cache.
pub(super) struct CacheEntry {
    directory: PathBuf,
    key: Hash,
}

/// `KERNELS_CACHE`, or else `kernels` in the user's cache directory.
pub(super) fn get_default_root() -> Option<PathBuf> {
    let get_env_path =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    get_env_path("KERNELS_CACHE").or_else(|| {
        let xdg_cache = get_env_path("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        Some(xdg_cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("kernels"))
    })
}

impl CacheEntry {
    /// `parts` must include every input that the image depends on.
    pub fn new(directory: PathBuf, parts: &[&str]) -> Self {
        Self { directory, key: hash_parts(parts.iter().map(|part| part.as_bytes())) }
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        self.directory.metadata().ok().filter(is_private)?;
        let mut file = File::open(self.path()).ok()?;
        // The open file is checked too, since the directory may have been replaced (TOCTOU).
        file.metadata().ok().filter(is_private)?;
        let (mut checksum, mut image) = (Hash::default(), Vec::new());
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut image)).ok()?;
        (checksum == self.compute_checksum(&image)).then_some(image)
    }

    pub fn write(&self, image: &[u8]) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.directory)?;
        if !is_private(&self.directory.metadata()?) {
            return Err(io::Error::other("the cache directory is not private to this user"));
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&self.compute_checksum(image))?;
        file.write_all(image)?;
        file.persist(self.path())?;
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.directory.join(self.key.map(|byte| format!("{byte:02x}")).concat())
    }

    /// Includes the key, so that an entry stored under another key fails validation.
    fn compute_checksum(&self, image: &[u8]) -> Hash {
        hash_parts([&self.key[..], image])
    }
}

fn hash_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Hash {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

/// Whether only the current user has access. Required because this process executes the image.
#[cfg(unix)]
fn is_private(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` has no preconditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o077 == 0
}

/// Relies on the ACLs of the user's home directory.
#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}
