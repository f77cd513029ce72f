//! Reduce tuples, and the types that each built-in reducer takes.

use super::{InvalidTuple, Requirement, Rules, ensure};
use crate::{Absent, DType, Expression, Field, Format, Key, Name, Nan, Reduction};

pub(super) static RULES: Rules = Rules {
    ops: &["reduce", "scan"],
    reducers: Reduction::NAMES,
    get_requirement,
    check,
    #[cfg(feature = "expand")]
    constructor,
};

impl Reduction {
    /// The built-in reducer of `key`, or `None` if it has a custom one.
    pub fn of(key: Key) -> Option<Self> {
        Self::ALL.iter().copied().find(|reduction| key.has(Field::Reducer, reduction.name()))
    }

    /// Whether only GraphBLAS has it. Such a monoid skips absent entries and never widens.
    pub const fn is_monoid(self) -> bool {
        self as u32 >= Self::Plus as u32
    }

    /// Whether it supports scans.
    pub const fn scans(self) -> bool {
        matches!(self, Self::Sum | Self::Prod | Self::Min | Self::Max)
    }

    /// The default compute type, to which values of `dtype` are cast before they are reduced.
    pub const fn default_compute(self, dtype: DType) -> DType {
        match self {
            Self::Sum | Self::Prod if dtype.is_unsigned() => DType::U64,
            Self::Sum | Self::Prod if dtype.is_signed() || matches!(dtype, DType::Bool) => {
                DType::I64
            }
            Self::Mean | Self::Stddev | Self::Var => match dtype {
                DType::F16 | DType::Bf16 | DType::F32 => DType::F32,
                DType::C64 | DType::C128 => dtype,
                _ => DType::F64,
            },
            Self::Lor | Self::Land | Self::Lxor | Self::Lxnor => DType::Bool,
            _ => dtype,
        }
    }

    /// `None` if this reducer supports `compute`, or else a description of the types it supports.
    pub const fn refuses(self, compute: DType) -> Option<&'static str> {
        let is_real = Self::custom_refuses(compute).is_none() || matches!(compute, DType::Bool);
        let (is_supported, expected) = match self {
            Self::Sum | Self::Prod | Self::Plus | Self::Times | Self::Any => {
                (is_real || compute.is_complex(), "bool or a number that is not quantized")
            }
            Self::Min | Self::Max | Self::Idxmin | Self::Idxmax | Self::Minmax => {
                (is_real, "bool, an integer or a float")
            }
            Self::Mean | Self::Stddev | Self::Var => {
                (matches!(compute, DType::F32 | DType::F64), "f32 or f64")
            }
            Self::Lor | Self::Land | Self::Lxor | Self::Lxnor => {
                (matches!(compute, DType::Bool), "bool")
            }
            Self::Bor | Self::Band | Self::Bxor | Self::Bxnor => {
                (compute.is_unsigned(), "u8, u16, u32 or u64")
            }
        };
        if is_supported { None } else { Some(expected) }
    }

    /// As [`refuses`](Self::refuses), for a custom reducer.
    pub const fn custom_refuses(compute: DType) -> Option<&'static str> {
        let is_number = compute.is_float() || compute.is_signed() || compute.is_unsigned();
        if is_number { None } else { Some("an integer or a float") }
    }

    /// Whether skipping NaN and propagating it need different kernels.
    pub const fn can_skip_nan(self, dtype: DType, compute: DType) -> bool {
        (dtype.is_float() || dtype.is_complex()) && compute.is_float() && !matches!(self, Self::Any)
    }
}

/// The dtype in `field`, which must already be set.
fn get_dtype(key: Key, field: Field) -> DType {
    DType::from_code(key.code(field)).unwrap_or(DType::F32)
}

fn get_requirement(key: Key, field: Field) -> Requirement {
    let is_scan = key.has(Field::Op, "scan");
    let is_dense = key.code(Field::Format) == Format::Dense.code();
    // A custom reducer has the defaults of `min`.
    let reduction = || Reduction::of(key).unwrap_or(Reduction::Min);
    match field {
        Field::Op => Requirement::Default(Name::new("reduce").code),
        Field::Dtype | Field::Reducer => Requirement::Required,
        Field::Format => Requirement::Default(Format::Dense.code()),
        Field::Compute => {
            Requirement::Default(reduction().default_compute(get_dtype(key, Field::Dtype)).code())
        }
        Field::Nan => Requirement::Default(Nan::Propagate.code()),
        Field::Absent if !is_dense && !is_scan && reduction().is_monoid() => {
            Requirement::Default(Absent::Skip.code())
        }
        Field::Absent => Requirement::Default(Absent::Zero.code()),
        _ => Requirement::Unused,
    }
}

fn check(key: Key, _: Option<&Expression>) -> Result<(), InvalidTuple> {
    let is_scan = key.has(Field::Op, "scan");
    ensure(is_scan || key.has(Field::Op, "reduce"), Field::Op, || {
        "this family's ops are `reduce` and `scan`".to_owned()
    })?;
    ensure(get_dtype(key, Field::Dtype).feature() != "quantized", Field::Dtype, || {
        "reductions do not take quantized types".to_owned()
    })?;

    let (input, compute) = (get_dtype(key, Field::Dtype), get_dtype(key, Field::Compute));
    let reduction = Reduction::of(key);
    ensure(!is_scan || reduction.is_some_and(Reduction::scans), Field::Reducer, || {
        "a scan takes `sum`, `prod`, `min` or `max`".to_owned()
    })?;
    let expected_types = match reduction {
        Some(reduction) => reduction.refuses(compute),
        None => Reduction::custom_refuses(compute),
    };
    if let Some(expected) = expected_types {
        let field = if compute == input { Field::Dtype } else { Field::Compute };
        let reason = format!("this reducer computes in {expected}, not `{compute}`");
        return Err(InvalidTuple { field, reason });
    }

    let can_skip_nan = reduction.unwrap_or(Reduction::Min).can_skip_nan(input, compute);
    ensure(can_skip_nan || key.code(Field::Nan) != Nan::Skip.code(), Field::Nan, || {
        "this tuple has no NaN to skip; leave `nan` out".to_owned()
    })?;
    let is_dense = key.code(Field::Format) == Format::Dense.code();
    ensure(!is_dense || key.code(Field::Absent) != Absent::Skip.code(), Field::Absent, || {
        "a dense array has no absent entries to skip; leave `absent` out".to_owned()
    })
}

/// `format` and `absent` only affect how entries are passed to a loop, so they share kernels.
#[cfg(feature = "expand")]
fn constructor(key: Key, _: Option<&Expression>) -> super::Constructor {
    use Field::{Compute, Dtype, Nan, Reducer};
    let (function, types, values): (_, &[Field], &[Field]) = match Reduction::of(key) {
        None => ("custom", &[Reducer, Dtype, Compute], &[Nan]),
        Some(_) if key.has(Field::Op, "scan") => ("scan", &[Dtype, Compute], &[Reducer, Nan]),
        Some(_) => ("reduce", &[Dtype, Compute], &[Reducer, Nan]),
    };
    super::Constructor { function, types, values }
}
