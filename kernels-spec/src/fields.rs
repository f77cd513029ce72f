//! The fields of a tuple, and the values of the closed fields, which other crates cannot extend.

use std::fmt;

/// Defines enums whose variants have names in specs and on the command line.
macro_rules! named_enums {
    ($(#[doc = $doc:literal] $name:ident { $($variant:ident = $spelling:literal),* $(,)? })*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[doc = concat!("`", $spelling, "`")] $variant),*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            /// The name of every value, in the order of `ALL`.
            pub const NAMES: &[&str] = &[$($spelling),*];

            /// The name of this value in specs.
            pub const fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }

            /// What a [`Key`](crate::Key) stores for this value. Never 0, which means "not set".
            pub const fn code(self) -> u32 {
                self as u32 + 1
            }

            /// The inverse of [`code`](Self::code).
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.get((code as usize).checked_sub(1)?).copied()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}

named_enums! {
    /// A field of a tuple. Each family uses those that apply to it.
    Field {
        Family = "family", Device = "device", Op = "op", Index = "index", Dtype = "dtype",
        Selectors = "selectors", Reducer = "reducer", Mode = "mode", Format = "format",
        Compute = "compute", Out = "out", Nan = "nan", Absent = "absent",
    }
    /// A group of kernels with one contract.
    Family { Graph = "graph", Reduce = "reduce", Elementwise = "elementwise" }
    /// Where a kernel runs.
    Device { Cpu = "cpu", Cuda = "cuda" }
    /// The width of the caller's index arrays.
    IndexType { I32 = "i32", I64 = "i64" }
    /// The type of an array's elements.
    DType {
        F32 = "f32", F64 = "f64", F16 = "f16", Bf16 = "bf16", Bool = "bool",
        I8 = "i8", I16 = "i16", I32 = "i32", I64 = "i64",
        U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64", C64 = "c64", C128 = "c128",
        QInt4 = "qint4", QUint4 = "quint4", QInt8 = "qint8", QUint8 = "quint8",
        QInt16 = "qint16", QInt32 = "qint32", QUint16 = "quint16",
    }
    /// Which row of an operand an edge reads. A shared operand has no rows: every edge reads all of it.
    Selector { Src = "src", Dst = "dst", Edge = "edge", Shared = "shared" }
    /// Whether a kernel computes the result or gradients.
    Mode { Forward = "forward", GradLhs = "grad_lhs", GradRhs = "grad_rhs", GradBoth = "grad_both" }
    /// How an array is stored.
    Format { Dense = "dense", Bitmap = "bitmap", Sparse = "sparse", Hypersparse = "hypersparse" }
    /// A built-in reducer of the reduce family: the aggregates, then the other monoids.
    Reduction {
        Sum = "sum", Prod = "prod", Min = "min", Max = "max", Idxmin = "idxmin", Idxmax = "idxmax",
        Mean = "mean", Stddev = "stddev", Var = "var", Minmax = "minmax",
        Plus = "plus", Times = "times", Any = "any",
        Lor = "lor", Land = "land", Lxor = "lxor", Lxnor = "lxnor",
        Bor = "bor", Band = "band", Bxor = "bxor", Bxnor = "bxnor",
    }
    /// What a reduction does with NaN.
    Nan { Propagate = "propagate", Skip = "skip" }
    /// What a reduction does with an entry that is not stored.
    Absent { Zero = "zero", Skip = "skip" }
}

impl Field {
    /// The values of a field that is an enum. Other crates add ops and reducers, and
    /// [`Selectors`](crate::Selectors) are lists.
    pub const fn closed_names(self) -> Option<&'static [&'static str]> {
        Some(match self {
            Self::Op | Self::Reducer | Self::Selectors => return None,
            Self::Family => Family::NAMES,
            Self::Device => Device::NAMES,
            Self::Index => IndexType::NAMES,
            Self::Dtype | Self::Compute | Self::Out => DType::NAMES,
            Self::Mode => Mode::NAMES,
            Self::Format => Format::NAMES,
            Self::Nan => Nan::NAMES,
            Self::Absent => Absent::NAMES,
        })
    }

    /// The built-in groups of this field: each group's name and its members.
    pub(crate) const fn groups(self) -> &'static [(&'static str, &'static [&'static str])] {
        match self {
            Self::Dtype | Self::Compute | Self::Out => &[
                ("float", &["f32", "f64"]),
                ("half", &["f16", "bf16"]),
                ("signed", &["i8", "i16", "i32", "i64"]),
                ("unsigned", &["u8", "u16", "u32", "u64"]),
                ("integer", &["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]),
                ("complex", &["c64", "c128"]),
                (
                    "quantized",
                    &["qint4", "quint4", "qint8", "quint8", "qint16", "quint16", "qint32"],
                ),
            ],
            _ => &[],
        }
    }
}

impl DType {
    /// The names that NumPy and PyTorch have for dtypes, which are parsed but never printed.
    #[rustfmt::skip]
    pub(crate) const ALIASES: &[(&str, Self)] = &[
        ("float32", Self::F32), ("float64", Self::F64), ("float16", Self::F16), ("bfloat16", Self::Bf16),
        ("int8", Self::I8), ("int16", Self::I16), ("int32", Self::I32), ("int64", Self::I64),
        ("uint8", Self::U8), ("uint16", Self::U16), ("uint32", Self::U32), ("uint64", Self::U64),
        ("complex64", Self::C64), ("complex128", Self::C128),
    ];

    /// Whether this is f16, bf16, f32 or f64.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is c64 or c128.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is one of i8 to i64.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is one of u8 to u64.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is one of the qint and quint dtypes.
    #[inline]
    pub const fn is_quantized(self) -> bool {
        use DType::*;
        matches!(self, QInt4 | QUint4 | QInt8 | QUint8 | QInt16 | QUint16 | QInt32)
    }

    /// The bytes that store one element. A 4-bit dtype has two elements in its byte.
    #[inline]
    pub const fn size(self) -> usize {
        use DType::*;
        match self {
            Bool | I8 | U8 | QInt4 | QUint4 | QInt8 | QUint8 => 1,
            F16 | Bf16 | I16 | U16 | QInt16 | QUint16 => 2,
            F32 | I32 | U32 | QInt32 => 4,
            F64 | I64 | U64 | C64 => 8,
            C128 => 16,
        }
    }

    /// The cargo feature that builds the shipped specs of this dtype.
    pub const fn feature(self) -> &'static str {
        use DType::*;
        match self {
            F32 => "f32",
            F64 => "f64",
            F16 | Bf16 => "half",
            Bool | I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 => "integer",
            C64 | C128 => "complex",
            QInt4 | QUint4 | QInt8 | QUint8 | QInt16 | QUint16 | QInt32 => "quantized",
        }
    }
}
