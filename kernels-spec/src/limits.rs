//! The limits of one spec file. Together they bound the time and memory of checking it.

/// The size of the file.
pub const MAX_FILE_BYTES: usize = 1 << 20;
/// The total size of the entries' Cartesian products, including invalid tuples.
pub const MAX_COMBINATIONS: usize = 400_000;
/// The total number of values in all entries, with groups expanded.
pub const MAX_VALUES: usize = 100_000;
/// The number of groups, and separately those of custom names and of ops.
pub const MAX_NAMES: usize = 256;
/// The distinct operands, constants and operations of an op, which rustc inlines into each loop.
pub const MAX_FORMULA_NODES: usize = 128;
/// The number of exclusions in one entry.
pub const MAX_EXCLUSIONS: usize = 100;
/// The number of diagnostics reported. More would only obscure the first ones.
pub const MAX_DIAGNOSTICS: usize = 100;
