//! The entries that expanded specs submit, and the hash table that indexes them by key.

#![expect(missing_docs, reason = "only expanded specs fill in the public fields")]

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::LazyLock;

use kernels_spec::{Device, Key};
use rustc_hash::FxBuildHasher;

/// A set of specialized loops. Its family downcasts it to the concrete type to run it.
pub trait Kernel: Any + Sync {
    /// The names of its loops.
    fn loops(&self) -> Vec<String>;

    /// The names of the loops that the tuple `key` uses.
    fn loops_of(&self, _key: Key) -> Vec<String> {
        self.loops()
    }
}

/// One expanded spec file.
pub struct SpecFile {
    pub package: &'static str,
    pub file: &'static str,
    pub shipped: bool,
    /// That of the crate that compiled its loops.
    pub opt_level: u8,
    pub entries: &'static [Entry],
}

impl SpecFile {
    /// Whether its loops are optimized less than the generic path, which can then be far faster.
    #[inline]
    fn is_underoptimized(&self) -> bool {
        const LIBRARY_OPT_LEVEL: u8 = kernels_macros::get_opt_level!();
        self.opt_level.cmp(&LIBRARY_OPT_LEVEL).is_lt()
    }
}

inventory::collect!(SpecFile);

/// The tuples of one `[[kernel]]` table that share a kernel.
pub struct Entry {
    pub kernel: &'static dyn Kernel,
    pub line: u32,
    pub keys: &'static [u128],
}

/// A registered tuple.
#[derive(Clone, Copy)]
pub struct Specialization {
    key: Key,
    file: &'static SpecFile,
    entry: &'static Entry,
}

impl Specialization {
    /// The key of the tuple.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The crate whose spec lists it.
    pub fn package(&self) -> &'static str {
        self.file.package
    }

    /// The path of the spec file, relative to its crate.
    pub fn file(&self) -> &'static str {
        self.file.file
    }

    /// The line of its `[[kernel]]` entry.
    pub fn line(&self) -> u32 {
        self.entry.line
    }

    /// The names of the loops it runs. Many tuples share each.
    pub fn loops(&self) -> Vec<String> {
        self.entry.kernel.loops_of(self.key)
    }

    /// Whether it has CPU loops that are optimized less than the generic path.
    #[inline]
    pub(super) fn is_underoptimized(&self) -> bool {
        self.file.is_underoptimized() && !self.key.is_cuda()
    }

    pub(super) fn kernel<K: Kernel>(&self) -> Option<&'static K> {
        (self.entry.kernel as &dyn Any).downcast_ref()
    }
}

impl fmt::Debug for Specialization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}:{})", self.key, self.file(), self.line())
    }
}

/// The keys come from specs, so the hasher needs no HashDoS resistance.
static TABLE: LazyLock<HashMap<Key, Specialization, FxBuildHasher>> = LazyLock::new(|| {
    // If several files list a tuple, the first takes precedence. Optimized files sort first, then
    // other crates' before the shipped ones, then by name, since the submission order is unspecified.
    let mut files: Vec<_> = inventory::iter::<SpecFile>.into_iter().collect();
    files.sort_by_key(|file| (file.is_underoptimized(), file.shipped, file.package, file.file));
    let key_count = files.iter().flat_map(|file| file.entries).map(|entry| entry.keys.len()).sum();
    let mut table = HashMap::with_capacity_and_hasher(key_count, FxBuildHasher);
    for file in files {
        for entry in file.entries {
            for key in entry.keys.iter().copied().map(Key::from_bits) {
                table.entry(key).or_insert(Specialization { key, file, entry });
            }
        }
    }
    table
});

/// The specialization of a tuple, if a spec lists it.
#[inline]
pub fn lookup(key: Key) -> Option<Specialization> {
    TABLE.get(&key).copied()
}

/// Every registered tuple, in the order of the specs.
pub fn all() -> Vec<Specialization> {
    let mut all: Vec<_> = TABLE.values().copied().collect();
    all.sort_by_key(|tuple| (tuple.package(), tuple.file(), tuple.line(), tuple.key));
    all
}

/// The names of the distinct loops compiled for `specializations`. CUDA tuples have none.
pub fn loops(specializations: &[Specialization]) -> BTreeSet<String> {
    let cpu_tuples = specializations.iter().filter(|tuple| tuple.key.device() == Device::Cpu);
    let entries: BTreeMap<_, _> =
        cpu_tuples.map(|tuple| (std::ptr::from_ref(tuple.entry), tuple)).collect();
    entries.into_values().flat_map(Specialization::loops).collect()
}
