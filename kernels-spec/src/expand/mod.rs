//! Codegen: emits the Rust code that registers checked tuples.

mod formulas;
mod stages;

use std::collections::BTreeMap;

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use self::formulas::{FormulaTypes, emit_hex_literal};
use self::stages::{StagedKernel, emit_stages};
use crate::families::{self, Constructor};
use crate::{Device, Family, Field, Key, Spec, SpecOp, Tuple};

/// Emits one static per distinct kernel, one registry submission that lists their tuples, and one
/// submission for each op that the spec defines.
///
/// `shipped` marks the library's own specs, over which those of other crates take precedence.
pub fn expand(spec: &Spec, shipped: bool) -> TokenStream {
    let mut kernels: BTreeMap<_, Vec<Tuple>> = BTreeMap::new();
    for &tuple in &spec.tuples {
        kernels.entry(kernel_identity(spec, tuple.key)).or_default().push(tuple);
    }

    let (mut statics, mut entries) = (Vec::new(), Vec::new());
    let mut formula_types = FormulaTypes::default();
    for (index, tuples) in kernels.values().enumerate() {
        let Some(definition) = emit_definition(spec, &mut formula_types, tuples[0].key) else {
            continue;
        };
        let name = format_ident!("KERNEL_{index}");
        statics.push(quote!(static #name: #definition;));
        for same_line in tuples.chunk_by(|a, b| a.line == b.line) {
            let line = Literal::u32_unsuffixed(same_line[0].line);
            let keys = same_line.iter().map(|tuple| emit_hex_literal(tuple.key.bits()));
            entries.push(quote! {
                ::kernels::registry::Entry { kernel: &#name, line: #line, keys: &[#(#keys),*] }
            });
        }
    }
    let file = &spec.name;
    let package = if shipped { quote!("kernels") } else { quote!(::core::env!("CARGO_PKG_NAME")) };
    let (formulas, ops) = (formula_types.emit_definitions(), spec.ops.iter().map(emit_op));
    quote! {
        #formulas
        #(#ops)*
        #(#statics)*
        const SPEC: ::kernels::registry::SpecFile = ::kernels::registry::SpecFile {
            package: #package,
            file: #file,
            shipped: #shipped,
            opt_level: ::kernels::registry::get_opt_level!(),
            entries: &[#(#entries),*],
        };
        ::kernels::registry::submit!(SPEC);
    }
}

fn emit_op(SpecOp { name, operand_names, expression, .. }: &SpecOp) -> TokenStream {
    let formula = expression.to_string();
    quote! {
        const _: () = {
            const OP: ::kernels::registry::OpDefinition = ::kernels::registry::OpDefinition {
                name: #name,
                operand_names: &[#(#operand_names),*],
                formula: #formula,
            };
            ::kernels::registry::submit!(OP);
        };
    }
}

fn get_constructor(spec: &Spec, key: Key) -> Option<Constructor> {
    families::constructor(key, spec.symbols.find_op(key).map(|op| &op.expression))
}

/// Identifies the kernel of `key` by its constructor and the fields that it reads. Tuples with
/// equal results share a kernel.
fn kernel_identity(spec: &Spec, key: Key) -> Option<(&'static str, Key)> {
    let Constructor { function, types, values } =
        get_constructor(spec, key).filter(|_| key.device() == Device::Cpu)?;
    let fields = types.iter().chain(values).chain(spec.symbols.find_op(key).map(|_| &Field::Op));
    let copy_field = |masked: Key, &field| masked.with(field, key.code(field));
    Some((function, fields.fold(Key::new(key.family()?), copy_field)))
}

/// `Kernel = constructor::<types>(values)`, from the `kernel` module of the tuple's family.
fn emit_definition(spec: &Spec, formula_types: &mut FormulaTypes, key: Key) -> Option<TokenStream> {
    match key.device() {
        Device::Cpu => {}
        // CUDA kernels are generated from the key and compiled on first use.
        Device::Cuda => return Some(quote!(::kernels::cuda::Kernel = ::kernels::cuda::Kernel)),
    }
    let Constructor { function, types, values } = get_constructor(spec, key)?;
    let family = format_ident!("{}", key.family()?.name());
    let module = quote!(::kernels::#family::kernel);
    let function = format_ident!("{function}");

    let emit_named_type = |field| {
        let value = spec.symbols.get_name(key, field)?;
        let name = to_camel_case(value);
        let is_custom =
            spec.symbols.custom_names(field).any(|custom| custom.eq_ignore_ascii_case(value));
        let kind = match field {
            Field::Compute | Field::Out => Field::Dtype,
            other => other,
        };
        let kind = format_ident!("{}", kind.name());
        // A custom type is unqualified, so it resolves in the scope of the macro call.
        Some(if is_custom { quote!(#name) } else { quote!(#module::#kind::#name) })
    };
    let (op_type, parts) = match spec.symbols.find_op(key) {
        None => (emit_named_type(Field::Op), Vec::new()),
        Some(SpecOp { name, expression, .. }) if key.family()? == Family::Graph => {
            let (name, dtype) = (to_camel_case(name), emit_named_type(Field::Dtype)?);
            let StagedKernel { last_stage, parts } =
                emit_stages(formula_types, &name, expression, key, &dtype);
            (last_stage, parts)
        }
        Some(SpecOp { name, expression, .. }) => {
            let formula = expression.to_form().expression;
            let name = formula_types.get_or_insert(&to_camel_case(name), &formula);
            (Some(quote!(#name)), Vec::new())
        }
    };
    let types = types.iter().filter_map(|&field| match field {
        Field::Op => op_type.clone(),
        _ => emit_named_type(field),
    });
    let values = values.iter().filter_map(|&field| {
        let (kind, name) =
            (to_camel_case(field.name()), to_camel_case(spec.symbols.get_name(key, field)?));
        Some(quote!(#module::#kind::#name))
    });
    let parts = (!parts.is_empty()).then(|| quote!(.with_parts(&const { [#(#parts),*] })));
    Some(quote!(#module::Kernel = #module::#function::<#(#types),*>(#(#values),*) #parts))
}

/// `relu_add` becomes `ReluAdd`.
fn to_camel_case(snake_case: &str) -> Ident {
    let parts = snake_case.split('_').filter_map(|part| part.split_at_checked(1));
    let name: String =
        parts.map(|(first, rest)| first.to_uppercase() + &rest.to_lowercase()).collect();
    format_ident!("{name}")
}
