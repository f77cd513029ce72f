//! The macros that turn spec files into registered kernels. Use them through `kernels`.

#![forbid(unsafe_code)]

mod opt_level;

use std::path::{Path, PathBuf};

use kernels_spec::{DType, Device, Field, Source, check, expand};
use proc_macro::TokenStream;
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, LitStr, Result, Token};

/// Builds and registers the kernels that one or more spec files list.
///
/// A path is relative to the calling crate's `Cargo.toml`, and the crate is rebuilt when the file
/// changes. The files of one call share their `[[op]]` tables. A custom op or reducer such as
/// `relu_add` must be in scope as the type `ReluAdd`.
#[proc_macro]
pub fn specs(input: TokenStream) -> TokenStream {
    let parser = |input: ParseStream| {
        if input.is_empty() {
            return Err(input.error("expected the path of a spec file"));
        }
        let paths = Punctuated::<LitStr, Token![,]>::parse_terminated(input)?;
        expand_spec_files(&Vec::from_iter(paths), None)
    };
    parser.parse(input).unwrap_or_else(Error::into_compile_error).into()
}

/// `shipped_specs!("path", ...; "feature" ...)`: expands the library's own spec files, filtered to
/// the families, dtypes and devices whose cargo features are enabled.
#[doc(hidden)]
#[proc_macro]
pub fn shipped_specs(input: TokenStream) -> TokenStream {
    let parser = |input: ParseStream| {
        let (mut paths, mut features) = (Vec::new(), Vec::new());
        while input.parse::<Option<Token![;]>>()?.is_none() {
            paths.push(input.parse()?);
            input.parse::<Token![,]>()?;
        }
        while !input.is_empty() {
            features.push(input.parse::<LitStr>()?.value());
        }
        expand_spec_files(&paths, Some(&features))
    };
    parser.parse(input).unwrap_or_else(Error::into_compile_error).into()
}

/// The optimization level of the calling crate, from 0 to 2.
#[doc(hidden)]
#[proc_macro]
pub fn get_opt_level(_: TokenStream) -> TokenStream {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let level = opt_level::parse_opt_level(arguments);
    quote!(#level).into()
}

fn expand_spec_files(
    paths: &[LitStr],
    features: Option<&[String]>,
) -> Result<proc_macro2::TokenStream> {
    let root = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let get_file = |path: &LitStr| root.join(path.value()).display().to_string();
    let sources = paths.iter().map(|path| Source::read(Path::new(&get_file(path)), &path.value()));
    let specs = sources
        .collect::<std::result::Result<Vec<_>, _>>()
        .and_then(|sources| check(&sources))
        .map_err(|diagnostics| {
            Error::new(paths[0].span(), format!("invalid spec\n\n{diagnostics}"))
        })?;

    let files = paths.iter().map(get_file);
    let registrations = specs.into_iter().map(|mut spec| {
        if let Some(features) = features {
            let is_enabled = |feature: Option<&str>| {
                feature.is_none_or(|name| features.iter().any(|enabled| enabled == name))
            };
            spec.tuples.retain(|tuple| {
                let device = tuple.key.device();
                let dtype = DType::from_code(tuple.key.code(Field::Dtype));
                is_enabled(spec.symbols.get_name(tuple.key, Field::Family))
                    && is_enabled(dtype.map(DType::feature))
                    && is_enabled((device != Device::Cpu).then_some(device.name()))
            });
        }
        expand(&spec, features.is_some())
    });
    Ok(quote! {
        #(const _: () = {
            // Makes cargo rebuild the crate when the file changes.
            const _: &[u8] = ::core::include_bytes!(#files);
            #registrations
        };)*
    })
}
