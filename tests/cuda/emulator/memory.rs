//! Emulated device memory. Each allocation is poisoned and lies between two guard pages, ending at
//! the second. A write to the padding inside its own pages is detected when it is freed.

use std::collections::BTreeMap;
use std::sync::Mutex;

/// NaN in every float type, and far out of range as an index.
const POISON: u32 = 0x7ffb_7ffb;

const ALIGNMENT: usize = 16;

/// The size of each live allocation.
static SIZES: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());

pub fn poison(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = poison_at(byte));
}

fn poison_at(byte: &u8) -> u8 {
    POISON.to_ne_bytes()[std::ptr::from_ref(byte).addr() % 2]
}

/// Returns the guard size, the accessible size, and the allocation's offset in the accessible
/// pages.
fn compute_layout(bytes: usize) -> Option<(usize, usize, usize)> {
    // SAFETY: `sysconf` has no preconditions.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    // The limit exceeds what any test needs, and makes an oversized request fail before poisoning.
    let accessible_bytes = (bytes <= 1 << 34).then(|| bytes.next_multiple_of(page_bytes))?;
    Some((page_bytes, accessible_bytes, accessible_bytes - bytes.next_multiple_of(ALIGNMENT)))
}

pub fn allocate(bytes: usize) -> Option<u64> {
    let (guard_bytes, accessible_bytes, start) = compute_layout(bytes)?;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and only the part that was made writable is touched.
    let pages = unsafe {
        let mapped = libc::mmap(
            std::ptr::null_mut(),
            accessible_bytes + 2 * guard_bytes,
            libc::PROT_NONE,
            flags,
            -1,
            0,
        );
        let pages = mapped.wrapping_byte_add(guard_bytes);
        if mapped == libc::MAP_FAILED
            || libc::mprotect(pages, accessible_bytes, libc::PROT_READ | libc::PROT_WRITE) != 0
        {
            return None;
        }
        std::slice::from_raw_parts_mut(pages.cast::<u8>(), accessible_bytes)
    };
    poison(pages);
    let address = pages[start..].as_mut_ptr() as u64;
    SIZES.lock().unwrap().insert(address, bytes);
    Some(address)
}

/// # Safety
/// The memory at `address` must not be accessed after this call.
pub unsafe fn free(address: u64) {
    let bytes = SIZES.lock().unwrap().remove(&address).expect("a live allocation");
    let (guard_bytes, accessible_bytes, start) = compute_layout(bytes).expect("it was allocated");
    // SAFETY: `address` was in `SIZES`, so `allocate` mapped these pages. The caller no longer uses
    // them.
    let is_intact = unsafe {
        let first = (address as *mut u8).sub(start);
        let pages = std::slice::from_raw_parts(first, accessible_bytes);
        let mut padding = pages[..start].iter().chain(&pages[start + bytes..]);
        let is_intact = padding.all(|byte| *byte == poison_at(byte));
        libc::munmap(first.sub(guard_bytes).cast(), accessible_bytes + 2 * guard_bytes);
        is_intact
    };
    assert!(
        is_intact || std::thread::panicking(),
        "a kernel wrote outside a buffer of {bytes} bytes"
    );
}
