//! Dispatch: selects the specialized or the generic path for a call's key.

use std::fmt;

use kernels_spec::{Device, Expression, Field, Key};

use super::table::{Kernel, Specialization, lookup};
use super::trace;
use crate::float_env::with_default_mode;
use crate::simd::{Cpu, SimdLevel};
use crate::{Error, Result};

/// The two ways a call can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// Loops compiled for the call's tuple, because a spec lists it.
    Specialized,
    /// Block functions selected at run time, which support every valid call.
    Generic,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Specialized { "specialized" } else { "generic" })
    }
}

/// How to run a call. The default is the fastest path and SIMD level, in the caller's rayon pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Forces a path. Forcing `Specialized` is an error if no specialization supports the call.
    pub path: Option<Path>,
    /// Forces an instruction set. One that the CPU lacks is an error.
    pub simd: Option<SimdLevel>,
    /// Runs single-threaded, on the calling thread.
    pub serial: bool,
}

/// Which path a call takes, and why.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The call's tuple.
    pub key: Key,
    /// The selected path.
    pub path: Path,
    /// The reason that `path` was selected.
    pub reason: &'static str,
    /// The instruction set, if the device is the CPU.
    pub simd: SimdLevel,
    /// The tuple's specialization, if any, even if the call does not use it.
    pub specialization: Option<Specialization>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, ", self.key, self.path)?;
        match (self.key.device(), self.path) {
            (Device::Cpu, _) => write!(f, "{}", self.simd)?,
            (Device::Cuda, Path::Specialized) => f.write_str("compiled on first use")?,
            (Device::Cuda, Path::Generic) => f.write_str("compiled on demand")?,
        }
        write!(f, ", because {}", self.reason)?;
        self.specialization
            .map_or(Ok(()), |entry| write!(f, " ({}:{})", entry.file(), entry.line()))
    }
}

const REASON_LISTED: &str = "a spec lists the tuple";
const REASON_UNLISTED: &str = "no spec lists the tuple";
const REASON_FORCED: &str = "the caller forced it";
const REASON_UNDEROPTIMIZED: &str = "the crate that lists the tuple is optimized less than the \
    generic path; set `opt-level = 2` for it, as in `[profile.dev]`";

/// Returns the path of a call with the tuple `key`, assuming that its specialization, if any,
/// supports the call's arguments.
pub fn explain(key: Key) -> Explanation {
    let specialization = lookup(key);
    let (path, reason) = match specialization {
        Some(listed) if listed.is_underoptimized() => (Path::Generic, REASON_UNDEROPTIMIZED),
        Some(_) => (Path::Specialized, REASON_LISTED),
        None => (Path::Generic, REASON_UNLISTED),
    };
    Explanation { key, path, reason, simd: SimdLevel::best(), specialization }
}

/// Orders the keys of ops that have the same formula, the best first. A usable CPU specialization
/// matters most, since a CUDA kernel is the same whether or not a spec lists it.
pub(crate) fn get_dispatch_rank(key: &Key) -> [bool; 3] {
    let [cpu, cuda] =
        [Device::Cpu, Device::Cuda].map(|device| lookup(key.with(Field::Device, device.code())));
    [cpu.is_none_or(|listed| listed.is_underoptimized()), cuda.is_none(), cpu.is_none()]
}

/// The result of dispatch: a kernel of the family's type `K`, or `None` for the generic path.
pub(crate) struct Dispatch<K: 'static> {
    pub kernel: Option<&'static K>,
    pub cpu: Cpu,
    pub serial: bool,
    key: Key,
    reason: &'static str,
}

impl<K> Clone for Dispatch<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Dispatch<K> {}

impl<K: Kernel> Dispatch<K> {
    /// Looks up `key`. `get_decline_reason` returns why the specialization does not support this
    /// call, or `None` if it does.
    #[inline]
    pub fn new(
        key: Key,
        options: Options,
        get_decline_reason: impl FnOnce(&K) -> Option<&'static str>,
    ) -> Result<Self> {
        let cpu = Cpu::choose(options.simd)?;
        let specialization = lookup(key);
        let registered = specialization.and_then(|specialization| specialization.kernel::<K>());
        let is_underoptimized = specialization.is_some_and(|listed| listed.is_underoptimized());
        let (kernel, reason) = match registered.map(get_decline_reason) {
            _ if options.path == Some(Path::Generic) => (None, REASON_FORCED),
            None => (None, REASON_UNLISTED),
            Some(Some(reason)) => (None, reason),
            Some(None) if !is_underoptimized => (registered, REASON_LISTED),
            Some(None) if options.path.is_none() => (None, REASON_UNDEROPTIMIZED),
            Some(None) => (registered, REASON_FORCED),
        };
        if kernel.is_none() && options.path == Some(Path::Specialized) {
            return Err(Error::NotSpecialized { key, reason });
        }
        Ok(Self { kernel, cpu, serial: options.serial, key, reason })
    }

    pub fn explain(&self) -> Explanation {
        let path = if self.kernel.is_some() { Path::Specialized } else { Path::Generic };
        Explanation { path, reason: self.reason, simd: self.cpu.level(), ..explain(self.key) }
    }

    /// Runs `work` in the default floating-point mode, and traces or records the call if enabled.
    /// `get_unnamed_expression` returns the call's expression, if no spec defines it as an op.
    #[inline]
    pub fn run<'e, T>(
        &self,
        get_unnamed_expression: impl FnOnce() -> Option<&'e Expression>,
        work: impl FnOnce() -> T,
    ) -> T {
        let start_time = trace::is_enabled().then(std::time::Instant::now);
        let result = with_default_mode(work);
        if let Some(start_time) = start_time {
            let (elapsed, is_unlisted) = (start_time.elapsed(), self.reason == REASON_UNLISTED);
            trace::report_call(
                &self.explain(),
                self.key,
                get_unnamed_expression(),
                is_unlisted,
                elapsed,
            );
        }
        result
    }
}
