//! Run-time CPU feature detection and instruction set dispatch.

use std::fmt;
use std::str::FromStr;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use fearless_simd::Level;
use kernels_spec::NameError;

use crate::{Error, Result};

/// An instruction set that the loops are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SimdLevel {
    /// The target's baseline instruction set: SSE2 on x86-64.
    Baseline,
    /// Arm's NEON, which is all that AArch64 builds use.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 as in Ice Lake, Zen 4 and later.
    Avx512,
}

impl SimdLevel {
    const ALL: [Self; 4] = [Self::Baseline, Self::Neon, Self::Avx2, Self::Avx512];

    /// The levels this CPU has, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&level| Cpu::detect(level).is_some())
    }

    /// The level that calls use by default.
    pub fn best() -> Self {
        Cpu::best().level()
    }

    const fn name(self) -> &'static str {
        ["baseline", "neon", "avx2", "avx512"][self as usize]
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for SimdLevel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|level| level.name().eq_ignore_ascii_case(name));
        found
            .ok_or_else(|| NameError::unknown("SIMD level", name, Self::ALL.map(Self::name)).into())
    }
}

/// The target's baseline instruction set, which is usable without `with_simd!`.
pub type Base = cfg_select! {
    target_arch = "x86_64" => fearless_simd::Sse2,
    target_arch = "aarch64" => fearless_simd::Neon,
    _ => fearless_simd::Fallback,
};

#[inline(always)]
pub fn base() -> Base {
    cfg_select! {
        target_arch = "x86_64" => Level::baseline().as_sse2().expect("part of x86-64"),
        target_arch = "aarch64" => Level::baseline().as_neon().expect("part of AArch64"),
        _ => Base::new(),
    }
}

/// A token that proves that this CPU supports an instruction set.
#[derive(Clone, Copy, Debug)]
pub enum Cpu {
    #[cfg(target_arch = "x86_64")]
    Baseline(fearless_simd::Sse2),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Baseline(fearless_simd::Fallback),
}

impl Cpu {
    /// Returns the token for `level`, or for the best supported level if it is `None`.
    pub(crate) fn choose(level: Option<SimdLevel>) -> Result<Self> {
        let Some(level) = level else { return Ok(Self::best()) };
        Self::detect(level).ok_or_else(|| {
            let available: Vec<_> = SimdLevel::available().map(SimdLevel::name).collect();
            Error::invalid(
                "simd",
                format!("a level this CPU has ({})", available.join(", ")),
                level,
            )
        })
    }

    pub(crate) fn best() -> Self {
        SimdLevel::ALL
            .into_iter()
            .rev()
            .find_map(Self::detect)
            .expect("every target has a base level")
    }

    #[inline]
    fn detect(level: SimdLevel) -> Option<Self> {
        match level {
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Baseline => Level::new().as_sse2().map(Self::Baseline),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 => Level::new().as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512 => Level::new().as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon => Level::new().as_neon().map(Self::Neon),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            SimdLevel::Baseline => Some(Self::Baseline(fearless_simd::Fallback::new())),
            _ => None,
        }
    }

    pub(crate) fn level(self) -> SimdLevel {
        match self {
            #[cfg(not(target_arch = "aarch64"))]
            Self::Baseline(_) => SimdLevel::Baseline,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => SimdLevel::Avx2,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => SimdLevel::Avx512,
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => SimdLevel::Neon,
        }
    }

    /// The vector width in bytes.
    pub(crate) fn vector_bytes(self) -> usize {
        match self.level() {
            SimdLevel::Avx512 => 64,
            SimdLevel::Avx2 => 32,
            SimdLevel::Baseline | SimdLevel::Neon => 16,
        }
    }
}

/// `with_simd!(cpu, simd => body)` compiles `body` once for each instruction set and runs one.
///
/// Everything that `body` calls with vectors must be `#[inline(always)]`, closures too, or it is
/// compiled without the instruction set.
macro_rules! with_simd {
    ($cpu:expr, $simd:ident => $body:expr) => {
        match $cpu {
            #[cfg(not(target_arch = "aarch64"))]
            $crate::simd::Cpu::Baseline($simd) => $crate::simd::with_simd!(@enter $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Cpu::Avx2($simd) => $crate::simd::with_simd!(@enter $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Cpu::Avx512($simd) => $crate::simd::with_simd!(@enter $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Cpu::Neon($simd) => $crate::simd::with_simd!(@enter $simd, $body),
        }
    };
    (@enter $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] move || $body)
    };
}
pub(crate) use with_simd;
