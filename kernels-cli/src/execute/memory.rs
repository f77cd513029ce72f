//! The resident set size (RSS) of this process, from Linux's `/proc`.

/// Resets the peak RSS to the current RSS, and returns that in bytes.
pub fn reset_peak_rss() -> Option<u64> {
    std::fs::write("/proc/self/clear_refs", "5").ok()?;
    read_status_bytes("VmRSS:")
}

pub fn read_peak_rss() -> Option<u64> {
    read_status_bytes("VmHWM:")
}

fn read_status_bytes(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once(field)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
