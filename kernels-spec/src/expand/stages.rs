//! Emits the parts of a graph kernel for the op of a spec: its stages and their derivatives.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::formulas::FormulaTypes;
use crate::expression::{Stage, StageInput, Stages};
use crate::{Expression, Field, Key, Mode};

pub(super) struct StagedKernel {
    /// The type that the constructor of the reducer takes as its op. `None` for attention.
    pub last_stage: Option<TokenStream>,
    /// The constructor calls of the parts, without duplicates.
    pub parts: Vec<TokenStream>,
}

/// `expression` is that of the op of `key`, and `dtype` the type of its dtype.
pub(super) fn emit_stages(
    formula_types: &mut FormulaTypes,
    op_name: &Ident,
    expression: &Expression,
    key: Key,
    dtype: &TokenStream,
) -> StagedKernel {
    let Stages { stages, roots, .. } =
        Stages::new(&expression.to_form().expression, None).expect("the op was checked");
    let module = quote!(::kernels::graph::kernel);
    let mut emit_type = |stage: &Stage| match stage.is_identity() {
        true => quote!(#module::Identity),
        false => {
            let name = formula_types.get_or_insert(op_name, &stage.formula);
            quote!(#name)
        }
    };

    let mut last_stage =
        (!expression.is_attention()).then(|| quote!(#module::LastStage<#module::Identity, false>));
    let mut parts = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        let (formula, is_summed) = (emit_type(stage), stage.sum_axis.is_some());
        if roots == [StageInput::Stage(index)] {
            last_stage = Some(quote!(#module::LastStage<#formula, #is_summed>));
        } else {
            parts.push(quote!(#module::stage::<#formula, #is_summed, #dtype>()));
        }
    }
    if key.code(Field::Mode) != Mode::Forward.code() {
        let is_masked = key.has(Field::Reducer, "max") || key.has(Field::Reducer, "min");
        for stage in &stages {
            let positions = 0..stage.inputs.len();
            for derivative in positions.filter_map(|index| stage.differentiate(index, is_masked)) {
                let formula = emit_type(&derivative);
                parts.push(quote!(#module::derivative::<#formula, #dtype>()));
            }
        }
        // One stage that reads each operand once, and has no sum, adds no gradients.
        let is_simple = matches!(&stages[..], [only] if roots.len() == 1
            && only.sum_axis.is_none()
            && only.inputs.len() == expression.operand_count());
        if !is_simple {
            parts.push(quote!(#module::gradient_sums::<#dtype>()));
        }
    }
    let mut emitted = std::collections::HashSet::new();
    parts.retain(|part| emitted.insert(part.to_string()));
    StagedKernel { last_stage, parts }
}
