//! Emits a `Formula` type for an elementwise expression, from its nodes alone.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use crate::Expression;
use crate::expression::Node;

/// The formula types of one spec file. Equal expressions share a type, and so its loops.
#[derive(Default)]
pub(super) struct FormulaTypes(Vec<(Expression, Ident)>);

impl FormulaTypes {
    /// The type of `formula`. A new one is named after `op_name`, which shows in the names of loops.
    pub fn get_or_insert(&mut self, op_name: &Ident, formula: &Expression) -> Ident {
        let index = self.0.iter().position(|entry| entry.0 == *formula).unwrap_or_else(|| {
            // No custom type has an underscore, so this shadows none.
            self.0.push((formula.clone(), format_ident!("{op_name}_{}", self.0.len())));
            self.0.len() - 1
        });
        self.0[index].1.clone()
    }

    pub fn emit_definitions(&self) -> TokenStream {
        self.0.iter().map(|(formula, name)| emit_formula(name, formula)).collect()
    }
}

fn emit_formula(name: &Ident, formula: &Expression) -> TokenStream {
    let (arity, text) = (Literal::usize_unsuffixed(formula.operand_count()), formula.to_string());
    let mut values = Vec::from_iter(formula.nodes().iter().map(emit_node));
    let result = values.pop();
    let variables = (0..values.len()).map(get_variable);
    quote! {
        #[allow(non_camel_case_types)]
        struct #name;

        impl ::kernels::extend::Formula for #name {
            const ARITY: usize = #arity;
            const TEXT: ::core::option::Option<&'static str> = ::core::option::Option::Some(#text);

            #[inline(always)]
            fn eval<V: ::kernels::Lanes>(operands: &impl ::kernels::extend::Operands<V>) -> V {
                #(let #variables = #values;)*
                #result
            }
        }
    }
}

fn emit_node(node: &Node) -> TokenStream {
    match *node {
        Node::Operand(index) => {
            let index = Literal::usize_unsuffixed(index);
            quote!(operands.get(#index))
        }
        Node::Constant(bits) => {
            let bits = emit_hex_literal(bits.into());
            quote!(operands.get(0).constant(f64::from_bits(#bits)))
        }
        Node::Apply(function, _) => {
            let function = format_ident!("{}", format!("{function:?}"));
            let arguments = node.arguments().iter().copied().map(get_variable);
            quote!(::kernels::extend::functions::#function::eval(&[#(#arguments),*]))
        }
        _ => unreachable!("{node:?} is not elementwise"),
    }
}

fn get_variable(node_id: usize) -> Ident {
    format_ident!("v{node_id}")
}

pub(super) fn emit_hex_literal(bits: u128) -> Literal {
    format!("{bits:#x}").parse().expect("an integer literal")
}
