//! OS-specific optimizations for large files. None of them changes a result.

use std::fs::File;
use std::io;

use super::error::{ParseError, bail};

/// Reserves capacity for `additional` elements. Unwritten capacity uses no physical memory.
pub(super) fn reserve<T: Copy>(vector: &mut Vec<T>, additional: usize) -> Result<(), ParseError> {
    const MAX_SPARE_BYTES: usize = 1 << 30;
    let required = vector.len() + additional;
    if required > vector.capacity() {
        // Allocates anew, since an allocation grown in place would keep its small pages.
        let mut reallocated = Vec::new();
        let spare =
            (3 * vector.len()).min(MAX_SPARE_BYTES / size_of::<T>().max(1)).max(vector.len() / 2);
        if reallocated.try_reserve_exact(required + spare).is_err() {
            bail!("there is not enough memory for its contents");
        }
        prefer_huge_pages(&mut reallocated);
        reallocated.extend_from_slice(vector);
        *vector = reallocated;
    }
    Ok(())
}

/// Page faults on new memory cost about a tenth as much with huge pages.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(vector: &mut Vec<T>) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let (start, bytes) = (vector.as_mut_ptr().cast::<u8>(), vector.capacity() * size_of::<T>());
    let padding = start.addr().wrapping_neg() % HUGE_PAGE_BYTES;
    if bytes >= padding + HUGE_PAGE_BYTES {
        let aligned_start = start.wrapping_add(padding).cast();
        // SAFETY: the range lies inside `vector`'s allocation, and `MADV_HUGEPAGE` changes no
        // contents. A failure is harmless.
        unsafe { libc::madvise(aligned_start, bytes - padding, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages<T>(_: &mut Vec<T>) {}

/// Fills `bytes` from the file's position on, with all threads.
#[cfg(unix)]
pub(super) fn read_exact(mut file: &File, bytes: &mut [u8]) -> io::Result<()> {
    use std::io::Seek;
    use std::os::unix::fs::FileExt;

    const CHUNK_BYTES: usize = 2 << 20;
    let start = file.stream_position()?;
    let mut chunks: Vec<_> = bytes.chunks_mut(CHUNK_BYTES).map(|chunk| (chunk, Ok(()))).collect();
    crate::parallel::for_each(&mut chunks, &|chunk_index, (chunk, result)| {
        *result = file.read_exact_at(chunk, start + (chunk_index * CHUNK_BYTES) as u64);
    });
    chunks.into_iter().try_for_each(|(_, result)| result)?;
    file.seek_relative(bytes.len() as i64)
}

#[cfg(not(unix))]
pub(super) fn read_exact(mut file: &File, bytes: &mut [u8]) -> io::Result<()> {
    io::Read::read_exact(&mut file, bytes)
}
