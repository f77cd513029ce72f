//! The thread's floating-point environment: its control mode, and its overflow and underflow flags.
//!
//! Kernels always run in IEEE 754's default mode, whatever mode the calling thread or a worker is
//! in. The flags let a fast loop run unchecked: only if it raised one is the call repeated with an
//! accumulator of extended range.
//!
//! The compiler does not model these registers. Each access is therefore assembly that may read and
//! write memory, so arithmetic between a load and a store cannot be moved across it.

use std::mem::DropGuard;
use std::ops::BitOr;

/// A set of IEEE 754 exception flags, in the bit positions of the status register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RangeErrors(pub u32);

impl RangeErrors {
    pub const NONE: Self = Self(0);
    /// Finite operands gave an infinite result.
    pub const OVERFLOW: Self = Self(registers::OVERFLOW);
    /// An overflow, or an underflow: a result below the normal range that was rounded.
    pub const ANY: Self = Self(registers::OVERFLOW | registers::UNDERFLOW);
}

impl BitOr for RangeErrors {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Runs `work` with rounding to nearest, subnormals kept and no traps, then restores the mode.
#[inline(always)]
pub(crate) fn with_default_mode<T>(work: impl FnOnce() -> T) -> T {
    let mode = registers::get_mode();
    let _restore = (mode != registers::DEFAULT_MODE).then(|| {
        registers::set_mode(registers::DEFAULT_MODE);
        DropGuard::new(mode, registers::set_mode)
    });
    work()
}

/// Runs `work`, and returns which of the `watched` errors it raised. The thread's own flags for
/// those errors are left as they were.
#[inline(always)]
pub(crate) fn detect_range_errors<T>(
    watched: RangeErrors,
    work: impl FnOnce() -> T,
) -> (T, RangeErrors) {
    let earlier = exchange_flags(watched, RangeErrors::NONE);
    let result = work();
    (result, exchange_flags(watched, earlier))
}

/// Raises on this thread the errors that another thread detected while working for it.
pub(crate) fn raise_range_errors(errors: RangeErrors) {
    exchange_flags(errors, errors);
}

/// Sets the flags in `mask` to `new`, and returns their previous values.
#[inline(always)]
fn exchange_flags(mask: RangeErrors, new: RangeErrors) -> RangeErrors {
    if mask == RangeErrors::NONE {
        return mask;
    }
    let status = registers::get_status();
    // A write is several times slower than a read.
    if status & mask.0 != new.0 {
        registers::set_status(status & !mask.0 | new.0);
    }
    RangeErrors(status & mask.0)
}

/// MXCSR holds both the mode and the flags.
#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    const FLAGS: u32 = 0x3f;
    pub const OVERFLOW: u32 = 1 << 3;
    pub const UNDERFLOW: u32 = 1 << 4;
    pub const DEFAULT_MODE: u32 = 0x1f80;

    #[inline(always)]
    pub fn get_status() -> u32 {
        let mut status = MaybeUninit::<u32>::uninit();
        // SAFETY: every x86-64 CPU has SSE, and the instruction writes all 4 bytes of `status`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) status.as_mut_ptr(), options(nostack));
            status.assume_init()
        }
    }

    #[inline(always)]
    pub fn set_status(status: u32) {
        // SAFETY: `status` has no reserved bit set, and its mode is the default or the caller's own.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &status, options(nostack)) };
    }

    #[inline(always)]
    pub fn get_mode() -> u32 {
        get_status() & !FLAGS
    }

    #[cold]
    pub fn set_mode(mode: u32) {
        set_status(get_status() & FLAGS | mode);
    }
}

/// FPCR holds the mode and FPSR the flags.
#[cfg(target_arch = "aarch64")]
mod registers {
    use std::arch::asm;

    pub const OVERFLOW: u32 = 1 << 2;
    pub const UNDERFLOW: u32 = 1 << 3;
    pub const DEFAULT_MODE: u64 = 0;

    #[inline(always)]
    pub fn get_status() -> u32 {
        let status: u64;
        // SAFETY: FPSR can be read at every exception level.
        unsafe { asm!("mrs {}, fpsr", out(reg) status, options(nostack)) };
        status as u32
    }

    #[inline(always)]
    pub fn set_status(status: u32) {
        // SAFETY: `status` differs from the register's value only in exception flags.
        unsafe { asm!("msr fpsr, {}", in(reg) u64::from(status), options(nostack)) };
    }

    #[inline(always)]
    pub fn get_mode() -> u64 {
        let mode;
        // SAFETY: FPCR can be read at every exception level.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    #[cold]
    pub fn set_mode(mode: u64) {
        // SAFETY: `mode` is the default or the caller's own.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Without access to the flags, all of them count as raised, so every call takes the extended range.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod registers {
    pub const OVERFLOW: u32 = 1;
    pub const UNDERFLOW: u32 = 2;
    pub const DEFAULT_MODE: u32 = 0;

    pub fn get_status() -> u32 {
        OVERFLOW | UNDERFLOW
    }

    pub fn set_status(_status: u32) {}

    pub fn get_mode() -> u32 {
        DEFAULT_MODE
    }

    pub fn set_mode(_mode: u32) {}
}
