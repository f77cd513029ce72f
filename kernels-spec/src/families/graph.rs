//! Graph tuples.

use super::{InvalidTuple, Requirement, Rules, ensure};
use crate::{DType, Expression, Field, Key, Mode, Selector, Selectors, UNNAMED_OP};

pub(super) static RULES: Rules = Rules {
    ops: &[
        "add",
        "sub",
        "mul",
        "div",
        "dot",
        "lor",
        "land",
        "copy_lhs",
        "copy_rhs",
        "edge_softmax",
        "segment_reduce",
        "segment_softmax",
        "scatter",
        "gat",
        "gatv2",
        "dot_attention",
        "aggregate",
    ],
    reducers: &["sum", "mean", "max", "min", "prod", "lor", "land", "none"],
    get_requirement,
    check,
    #[cfg(feature = "expand")]
    constructor,
};

#[derive(Clone, Copy, PartialEq)]
enum OpKind {
    /// A built-in or custom message op with two operands.
    Binary,
    Dot,
    CopyLhs,
    CopyRhs,
    /// A segment or scatter reduction, which groups rows without a graph.
    Grouped,
    EdgeSoftmax,
    SegmentSoftmax,
    Attention(&'static str),
    Aggregate,
    /// The op of an `[[op]]` table, or an expression that none defines.
    Formula,
}

fn classify_op(key: Key) -> OpKind {
    const KINDS: [(&str, OpKind); 12] = [
        ("dot", OpKind::Dot),
        ("copy_lhs", OpKind::CopyLhs),
        ("copy_rhs", OpKind::CopyRhs),
        ("segment_reduce", OpKind::Grouped),
        ("scatter", OpKind::Grouped),
        ("edge_softmax", OpKind::EdgeSoftmax),
        ("segment_softmax", OpKind::SegmentSoftmax),
        ("gat", OpKind::Attention("gat")),
        ("gatv2", OpKind::Attention("gatv2")),
        ("dot_attention", OpKind::Attention("dot_attention")),
        ("aggregate", OpKind::Aggregate),
        (UNNAMED_OP, OpKind::Formula),
    ];
    KINDS.iter().find(|(name, _)| key.has(Field::Op, name)).map_or(OpKind::Binary, |entry| entry.1)
}

fn get_requirement(key: Key, field: Field) -> Requirement {
    use OpKind::*;
    match (field, classify_op(key)) {
        (Field::Op | Field::Index | Field::Dtype, _) => Requirement::Required,
        (Field::Mode, _) => Requirement::Default(Mode::Forward.code()),
        (Field::Selectors, Binary | Dot | CopyLhs | CopyRhs | Aggregate) => Requirement::Required,
        (Field::Selectors, EdgeSoftmax) => {
            Requirement::Default(Selectors::new(Selector::Dst, None).code())
        }
        // An expression may have more selectors than a key holds.
        (Field::Selectors, Formula) => Requirement::Default(0),
        (Field::Reducer, Binary | Dot | CopyLhs | CopyRhs | Grouped | Formula) => {
            Requirement::Required
        }
        _ => Requirement::Unused,
    }
}

fn check_selectors(kind: OpKind, selectors: Selectors) -> Result<(), InvalidTuple> {
    let list = selectors.to_vec();
    let (is_valid, expected) = match kind {
        OpKind::Formula => return Ok(()),
        OpKind::Binary | OpKind::Dot => {
            (list.len() == 2, "two operands, so it needs two selectors such as `src,edge`")
        }
        OpKind::EdgeSoftmax => (
            matches!(list[..], [Selector::Src | Selector::Dst]),
            "edges grouped by one end, so its selector is `dst` or `src`",
        ),
        _ => (list.len() == 1, "one operand, so it needs one selector such as `src`"),
    };
    ensure(is_valid, Field::Selectors, || format!("this op reads {expected}, not `{selectors}`"))?;
    ensure(!list.contains(&Selector::Shared), Field::Selectors, || {
        "only an op that an `[[op]]` table defines takes `shared`".to_owned()
    })
}

/// The built-in op that a call of `formula` becomes, unless an operand is shared.
fn find_built_in_op(formula: &Expression) -> Option<&'static str> {
    use crate::Function::{Add, Div, Mul, Sub};
    use crate::expression::Node::{Apply, Operand, Sum};
    match formula.nodes() {
        [Operand(_)] => Some("copy_lhs"),
        [Operand(_), Operand(_), Apply(function @ (Add | Sub | Mul | Div), _)] => {
            Some(function.name())
        }
        [Operand(_), Operand(_), Apply(Mul, _), Sum(_)] => Some("dot"),
        _ => None,
    }
}

fn check_formula(key: Key, formula: &Expression, selectors: Selectors) -> Result<(), InvalidTuple> {
    let operand_count = formula.operand_count();
    ensure(selectors.count() == operand_count, Field::Selectors, || {
        format!("this op needs one selector for each operand: {operand_count}, not `{selectors}`")
    })?;
    if let Some(op) = find_built_in_op(formula) {
        ensure(selectors.to_vec().contains(&Selector::Shared), Field::Selectors, || {
            format!(
                "with no `shared` operand this formula runs as the op `{op}`; list that instead"
            )
        })?;
    }
    ensure(!formula.is_attention() || key.has(Field::Reducer, "sum"), Field::Reducer, || {
        "attention is a weighted sum, so its reducer is `sum`".to_owned()
    })
}

/// Logical ops and reducers take only bools. Bools take only those, and what selects an input.
fn check_logical(key: Key, kind: OpKind, dtype: DType) -> Result<(), InvalidTuple> {
    let has_any = |field, names: &[&str]| names.iter().any(|name| key.has(field, name));
    let [has_logical_op, has_logical_reducer] =
        [Field::Op, Field::Reducer].map(|field| has_any(field, &["lor", "land"]));
    if dtype != DType::Bool {
        return ensure(!has_logical_op && !has_logical_reducer, Field::Dtype, || {
            format!("`lor` and `land` need bools, not `{dtype}`")
        });
    }
    let is_copy = matches!(kind, OpKind::CopyLhs | OpKind::CopyRhs | OpKind::Grouped);
    ensure(has_logical_op || is_copy, Field::Dtype, || {
        "bools need the op `lor` or `land`, or one that copies".to_owned()
    })?;
    let selects_input = has_any(Field::Reducer, &["max", "min", "none"]);
    ensure(has_logical_reducer || selects_input, Field::Dtype, || {
        "bools need the reducer `lor`, `land`, `max`, `min` or `none`".to_owned()
    })
}

fn check(key: Key, formula: Option<&Expression>) -> Result<(), InvalidTuple> {
    use OpKind::*;
    let kind = if formula.is_some() { Formula } else { classify_op(key) };
    if let Some(selectors) = Selectors::from_code(key.code(Field::Selectors)) {
        check_selectors(kind, selectors)?;
        formula.map_or(Ok(()), |formula| check_formula(key, formula, selectors))?;
    }
    ensure(kind != Grouped || !key.has(Field::Reducer, "none"), Field::Reducer, || {
        "this op reduces, so its reducer cannot be `none`".to_owned()
    })?;

    let mode = Mode::from_code(key.code(Field::Mode)).unwrap_or(Mode::Forward);
    let gradient_mode = match kind {
        Binary | Dot => mode,
        CopyRhs => Mode::GradRhs,
        Attention(_) | Formula => Mode::GradBoth,
        CopyLhs | Grouped | EdgeSoftmax | SegmentSoftmax | Aggregate => Mode::GradLhs,
    };
    ensure(mode == Mode::Forward || mode == gradient_mode, Field::Mode, || {
        format!("this op has no `{mode}`; its gradient mode is `{gradient_mode}`")
    })?;

    let dtype = DType::from_code(key.code(Field::Dtype)).unwrap_or(DType::F32);
    check_logical(key, kind, dtype)?;
    let takes_integers =
        mode == Mode::Forward && matches!(kind, Binary | Dot | CopyLhs | CopyRhs | Grouped);
    let is_integer = {
        use DType::*;
        matches!(dtype, Bool | I8 | I16 | I32 | I64 | U8 | U16 | U32)
    };
    ensure(
        dtype.is_float() || takes_integers && is_integer,
        Field::Dtype,
        || match takes_integers {
            true => {
                format!(
                    "graph features are floats, signed integers, u8 to u32 or bools, not `{dtype}`"
                )
            }
            false => format!("this op and mode need f16, bf16, f32 or f64, not `{dtype}`"),
        },
    )
}

#[cfg(feature = "expand")]
fn constructor(key: Key, formula: Option<&Expression>) -> super::Constructor {
    use Field::{Dtype, Op, Reducer};
    let has_reducer = |name| key.has(Reducer, name);
    let is_bool = key.code(Dtype) == DType::Bool.code();
    let (function, types): (_, &[Field]) = match classify_op(key) {
        _ if formula.is_some_and(Expression::is_attention) => ("attention", &[Dtype]),
        OpKind::EdgeSoftmax | OpKind::SegmentSoftmax => ("softmax", &[Dtype]),
        OpKind::Attention(function) => (function, &[Dtype]),
        OpKind::Aggregate => ("aggregate", &[Dtype]),
        _ if is_bool && has_reducer("none") => ("logical_per_edge", &[Op]),
        _ if has_reducer("lor") || has_reducer("land") => ("logical", &[Op, Reducer]),
        _ if is_bool => ("logical_extremum", &[Op, Reducer]),
        _ if has_reducer("none") => ("per_edge", &[Op, Dtype]),
        _ if has_reducer("sum") => ("sum", &[Op, Dtype]),
        _ if has_reducer("mean") => ("mean", &[Op, Dtype]),
        _ if has_reducer("prod") => ("prod", &[Op, Dtype]),
        _ if has_reducer("max") || has_reducer("min") => ("extremum", &[Op, Reducer, Dtype]),
        _ => ("custom", &[Op, Reducer, Dtype]),
    };
    super::Constructor { function, types, values: &[Field::Mode] }
}
