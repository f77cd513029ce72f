//! `kernels check` and `kernels expand`: validate and expand specs without compiling them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kernels::{cuda, registry};
use kernels_spec::{Source, Spec, SymbolTable, Tuple, spec_files};
use serde_json::json;

use crate::fields::{FieldArgs, fields_to_json, format_op, op_to_json};
use crate::report::Report;

pub fn check(files: &[PathBuf]) -> Result<Report> {
    let mut paths = Vec::new();
    for file in files {
        match file.is_dir() {
            true => paths.extend(
                spec_files(file).with_context(|| format!("cannot read {}", file.display()))?,
            ),
            false => paths.push(file.clone()),
        }
    }
    ensure!(!paths.is_empty(), "there is no .toml file in {}", files[0].display());
    let sources = paths.iter().map(|path| Source::read(path, &path.display().to_string()));
    let sources = sources.collect::<Result<Vec<_>, _>>();
    let specs = match sources.and_then(|sources| kernels_spec::check(&sources)) {
        Ok(specs) => specs,
        Err(diagnostics) => {
            let json = json!({ "files": [], "errors": diagnostics.messages() });
            return Ok(Report::failure(diagnostics.to_string(), json));
        }
    };
    let line = |spec: &Spec| {
        let ops: String = spec.ops.iter().map(|op| format!("  {}\n", format_op(op))).collect();
        format!("{}: {} tuples\n{ops}", spec.name, spec.tuples.len())
    };
    let file = |spec: &Spec| {
        let ops = Vec::from_iter(spec.ops.iter().map(op_to_json));
        json!({ "file": spec.name, "tuples": spec.tuples.len(), "ops": ops })
    };
    let (text, files): (String, Vec<_>) = specs.iter().map(|spec| (line(spec), file(spec))).unzip();
    Ok(Report::new(text + "no mistakes", json!({ "files": files, "errors": [] })))
}

pub fn expand(fields: &FieldArgs) -> Result<Report> {
    let key = fields.get_named_key()?;
    let listed = registry::lookup(key);
    let spec = Spec {
        name: listed.map_or("specs/mine.toml", |specialization| specialization.file()).into(),
        symbols: SymbolTable::linked().clone(),
        ops: SymbolTable::linked().find_op(key).cloned().into_iter().collect(),
        tuples: vec![Tuple { key, line: listed.map_or(1, |specialization| specialization.line()) }],
    };
    let code = kernels_spec::expand(&spec, true).to_string();
    let code = prettyplease::unparse(&syn::parse_file(&code)?);
    let note = if listed.is_some() {
        ""
    } else {
        "// No spec lists this tuple. One that did would expand to this.\n"
    };
    let formula: String = spec.ops.iter().map(|op| format!("// {}\n", format_op(op))).collect();
    let mut text = format!("// {key}\n{formula}{note}{code}");
    let mut json =
        json!({ "tuple": fields_to_json(key), "listed": listed.is_some(), "code": code });
    if key.is_cuda() {
        let sources = cuda::sources(key)?;
        text += "\n// ==== CUDA C++: what each kernel starts with, in `namespace kernels` ====\n\n";
        text += cuda::Source::PRELUDE;
        for source in &sources {
            text += &format!("\n// ==== The kernel {} ====\n\n{}", source.name(), source.body());
        }
        let source_to_json =
            |source: &cuda::Source| json!({ "name": source.name(), "source": source.to_string() });
        json["kernels"] = sources.iter().map(source_to_json).collect();
    }
    Ok(Report::new(text, json))
}
