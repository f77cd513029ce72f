//! Elementwise tuples. `dtype` is that of a mode's first operand, and `out` that of its result.

use super::{InvalidTuple, Requirement, Rules, ensure};
use crate::DType::{self, *};
use crate::{Domain, Expression, Field, Key, Name, Signature};

/// The most operands of an elementwise call.
const MAX_OPERANDS: usize = 6;

pub(super) static RULES: Rules = Rules {
    ops: OPS,
    reducers: &[],
    get_requirement,
    check,
    #[cfg(feature = "expand")]
    constructor,
};

impl Signature {
    /// The signature of the mode whose name has this code.
    pub const fn of(code: u32) -> Self {
        let mut index = 0;
        while index < MODES.len() {
            if Name::new(MODES[index].0).code == code {
                return MODES[index].1;
            }
            index += 1;
        }
        Self::REAL
    }
}

type DTypeSet = (&'static [DType], &'static str);
const NARROW_INTEGERS: DTypeSet = (&[I8, U8, I16, I32], "i8, u8, i16 or i32");
const ONLY_I16: DTypeSet = (&[I16], "i16");

const fn make_fixed((first, expected): DTypeSet, rest: (usize, DType), out: DType) -> Signature {
    Signature { first, expected, rest: Some(rest), out: Some(out), domain: Domain::Fixed }
}

const ARITHMETIC: Signature = Signature { domain: Domain::Arithmetic, ..Signature::REAL };

/// Defines the modes by rows of names with one signature.
macro_rules! mode_table {
    ($($($name:ident)+ => $signature:expr;)*) => {
        const MODES: &[(&str, Signature)] = &[$($((stringify!($name), $signature),)+)*];
        const OPS: &[&str] = &[$($(stringify!($name),)+)*];
    };
}

mode_table! {
    CONVERT => Signature { domain: Domain::Conversion, ..Signature::REAL };
    QRELU QABS QNEGATE QCEIL QFLOOR QROUND
    QADD QSUB QMUL QFLOOR_DIV QMOD QMAX QMIN QLT QLEQ QEQ QPOW QFUSE_ADD_RELU QABS_GRAD QSWITCH_GT0
    QFUSE_MUL_ADD3 QCOND_LEQ_MOV QCOND_LT_MOV => ARITHMETIC;
    QH_SWISH QH_SIGMOID QFAST_TANH QSIGMOID QTANH QGELU QSILU QSQRT QRSQRT QSIN QCOS QEXP QEXPM1 QLOG
    QLOG1P QASIN QACOS QERF QERFC QERFINV QERFCINV
    QTRUE_DIV QLEAKY_RELU QATAN2 QLOG_SUM_EXP QFUSE_ADD_H_SWISH QFUSE_ADD_SIGMOID QFUSE_ADD_TANH
    QSIGMOID_GRAD QTANH_GRAD QFAST_TANH_GRAD QH_SWISH_GRAD => Signature::REAL;
    FUSE_MUL_ADD3_INT16x32x32x32 => make_fixed(ONLY_I16, (1, I32), I32);
    FUSE_MUL_ADD3_IXxF32xF32xI8 => make_fixed(NARROW_INTEGERS, (1, F32), I8);
    FUSE_MUL_ADD3_INT16xF32xF32xF32 MUL_INT16xF32xF32 => make_fixed(ONLY_I16, (1, F32), F32);
    FUSE_MUL_ADD3_UINT8xF32xF32xF32 => make_fixed((&[U8], "u8"), (1, F32), F32);
    ROUND_SHR_SATURATE_IXxI8xI8 => make_fixed(NARROW_INTEGERS, (1, I8), I8);
    ROUND_SHR_SATURATE_IXxI8xI16 => make_fixed((&[I16, I32], "i16 or i32"), (1, I8), I16);
    FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8 => make_fixed(ONLY_I16, (3, I8), I8);
    FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8 => make_fixed((&[I32], "i32"), (3, I8), I8);
    LT LEQ EQ NEQ => Signature { out: Some(Bool), ..ARITHMETIC };
    ISNAN ISINF => Signature { out: Some(Bool), ..Signature::REAL };
}

fn get_requirement(key: Key, field: Field) -> Requirement {
    match field {
        Field::Op | Field::Dtype => Requirement::Required,
        Field::Out => {
            let [dtype, _] = get_dtypes(key);
            Requirement::Default(
                Signature::of(key.code(Field::Op)).get_default_output(dtype, dtype).code(),
            )
        }
        _ => Requirement::Unused,
    }
}

fn check(key: Key, formula: Option<&Expression>) -> Result<(), InvalidTuple> {
    if let Some(formula) = formula {
        ensure(formula.is_elementwise(), Field::Op, || {
            "an elementwise op cannot use `sum`, `squeeze`, `unsqueeze` or `attention`".to_owned()
        })?;
        let operand_count = formula.operand_count();
        ensure(operand_count <= MAX_OPERANDS, Field::Op, || {
            format!("an elementwise op has at most {MAX_OPERANDS} operands, not {operand_count}")
        })?;
    }
    let Signature { first, expected, out: fixed, .. } = Signature::of(key.code(Field::Op));
    let [dtype, out] = get_dtypes(key);
    ensure(first.contains(&dtype), Field::Dtype, || {
        format!("this op reads dtype {expected}, not `{dtype}`")
    })?;
    ensure(fixed.map_or(first.contains(&out), |fixed| fixed == out), Field::Out, || {
        format!("this op writes dtype {}, not `{out}`", fixed.map_or(expected, DType::name))
    })
}

/// The `dtype` and `out` of `key`.
fn get_dtypes(key: Key) -> [DType; 2] {
    [Field::Dtype, Field::Out].map(|field| DType::from_code(key.code(field)).unwrap_or(F32))
}

#[cfg(feature = "expand")]
fn constructor(key: Key, formula: Option<&Expression>) -> super::Constructor {
    let (signature, [dtype, out]) = (Signature::of(key.code(Field::Op)), get_dtypes(key));
    let function = match (signature.rest, signature.get_compute_dtype(dtype, out)) {
        (_, F32) if formula.is_some() => "expression_in_f32",
        _ if formula.is_some() => "expression_in_f64",
        (Some((_, F32)), _) => "with_floats",
        (Some((_, I32)), _) => "with_integers",
        (Some((1, _)), _) => "shift",
        (Some(_), _) => "rescale",
        (None, compute) if compute == dtype && out == signature.out.unwrap_or(dtype) => {
            "unconverted"
        }
        (None, I8) => "in_i8",
        (None, I16) => "in_i16",
        (None, I32) => "in_i32",
        (None, I64) => "in_i64",
        (None, U8) => "in_u8",
        (None, U16) => "in_u16",
        (None, U32) => "in_u32",
        (None, U64) => "in_u64",
        (None, F64) => "in_f64",
        (None, _) => "in_f32",
    };
    super::Constructor { function, types: &[Field::Op, Field::Dtype, Field::Out], values: &[] }
}
