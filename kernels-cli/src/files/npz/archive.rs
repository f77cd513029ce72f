//! Reads the arrays of a `.npz` archive, and tracks which were read.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use kernels::{Dyn, Tensor};
use zip::{CompressionMethod, ZipArchive};

use super::ids::convert_to_ids;
use crate::files::Ids;
use crate::files::error::{ParseError, bail};
use crate::files::npy::{self, Origin};
use crate::parallel;

pub trait SeekableRead: Read + Seek + Send {}
impl<R: Read + Seek + Send> SeekableRead for R {}

/// One of several readers of a source, each with its own position.
#[derive(Clone)]
struct SharedReader<'a> {
    source: &'a Mutex<dyn SeekableRead + 'a>,
    position: u64,
}

impl Read for SharedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A short read lets the other readers in, and leaves its bytes in cache for their checksum.
        const MAX_READ_BYTES: usize = 256 << 10;
        let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        source.seek(SeekFrom::Start(self.position))?;
        let len = buffer.len().min(MAX_READ_BYTES);
        let count = source.read(&mut buffer[..len])?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for SharedReader<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        source.seek(SeekFrom::Start(self.position))?;
        self.position = source.seek(target)?;
        Ok(self.position)
    }
}

#[derive(Clone)]
struct Members<'a> {
    zip: ZipArchive<SharedReader<'a>>,
    length: usize,
    was_gzipped: bool,
}

pub(super) struct Archive<'a> {
    members: Members<'a>,
    /// The results of `preload` that `read_array` has not returned yet.
    preloaded: Vec<(&'static str, Result<Tensor<Dyn>, ParseError>)>,
    /// The names of the arrays that have not been read.
    pub unread: BTreeSet<String>,
}

type ReadMember<T> = fn(&mut dyn Read, Origin) -> Result<T, ParseError>;

impl<'a> Archive<'a> {
    pub fn open(
        source: &'a Mutex<dyn SeekableRead + 'a>,
        was_gzipped: bool,
    ) -> Result<Self, ParseError> {
        let mut source = SharedReader { source, position: 0 };
        let length = source.seek(SeekFrom::End(0))? as usize;
        let zip = match ZipArchive::new(source) {
            Ok(zip) => zip,
            Err(error) => bail!("the archive is truncated or damaged ({error})"),
        };
        // Unlike `collect`, `extend` instantiates no sort.
        let mut unread = BTreeSet::new();
        unread.extend(
            zip.file_names().flatten().map(|name| name.trim_end_matches(".npy").to_owned()),
        );
        Ok(Self { members: Members { zip, length, was_gzipped }, preloaded: Vec::new(), unread })
    }

    /// Reads and decompresses the arrays `names` in parallel, for later calls of `read_array`.
    pub fn preload(&mut self, names: &[&'static str]) {
        let read =
            |index: usize| (names[index], self.members.clone().read(names[index], npy::read));
        self.preloaded = parallel::map(names.len(), &read).collect();
    }

    pub fn read_array(&mut self, name: &str) -> Result<Tensor<Dyn>, ParseError> {
        let Some(index) = self.preloaded.iter().position(|entry| entry.0 == name) else {
            return self.read_member(name, npy::read);
        };
        self.unread.remove(name);
        self.preloaded.swap_remove(index).1
    }

    pub fn read_ids(&mut self, name: &str) -> Result<Ids, ParseError> {
        convert_to_ids(name, self.read_vector(name)?)
    }

    pub fn read_sizes(&mut self, name: &str, max_count: usize) -> Result<Vec<usize>, ParseError> {
        let sizes = self.read_ids(name)?;
        if !(1..=max_count).contains(&sizes.len()) {
            bail!("{name} has {} values; expected 1 to {max_count}", sizes.len());
        }
        match sizes.iter().map(usize::try_from).collect() {
            Ok(sizes) => Ok(sizes),
            Err(_) => {
                bail!("{name} is {:?}, but a size cannot be negative", Vec::from_iter(sizes.iter()))
            }
        }
    }

    pub fn read_vector(&mut self, name: &str) -> Result<Tensor<Dyn>, ParseError> {
        let array = self.read_array(name)?;
        if array.shape().len() > 1 {
            bail!("{name} must be 1-d, but has shape {:?}", array.shape());
        }
        Ok(array)
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.has(name)
    }

    pub fn read_member<T>(&mut self, name: &str, read: ReadMember<T>) -> Result<T, ParseError> {
        self.unread.remove(name);
        self.peek_member(name, read)
    }

    /// Like `read_member`, but the array stays in `unread`.
    pub fn peek_member<T>(&mut self, name: &str, read: ReadMember<T>) -> Result<T, ParseError> {
        self.members.read(name, read)
    }
}

impl Members<'_> {
    fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn read<T>(&mut self, name: &str, read: ReadMember<T>) -> Result<T, ParseError> {
        if !self.has(name) {
            bail!("the archive has no array named {name}");
        }
        let in_member = |cause| ParseError::new(format!("in {name}: {cause}"));
        let member = self.zip.by_name(&format!("{name}.npy"));
        let mut member = member.map_err(|error| in_member(error.to_string()))?;
        let is_stored = member.compression() == CompressionMethod::Stored;
        // One compression layer expands by a factor of at most about 1000, but two by a million.
        if self.was_gzipped && !is_stored {
            bail!("the archive is compressed twice; gunzip it first");
        }
        let origin = if is_stored { Origin::Bytes(self.length) } else { Origin::Stream };
        read(&mut member, origin).map_err(|error| in_member(error.cause))
    }
}
