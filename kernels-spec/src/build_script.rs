//! The build scripts of the two crates that expand the shipped specs.
//!
//! The files in `PREBUILT_FILES` take minutes to compile, so they have a crate of their own, which
//! cargo does not rebuild when another spec file is added or edited.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Source, check, spec_files};

/// The files of `specs/` that `kernels-prebuilt` expands. `kernels` expands all others.
const PREBUILT_FILES: [&str; 6] = [
    "elementwise-cpu.toml",
    "elementwise-cuda.toml",
    "graph-cpu.toml",
    "graph-cuda.toml",
    "reduce-cpu.toml",
    "reduce-cuda.toml",
];

/// The result of a build script.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// For `kernels`: checks all spec files together, and writes a macro call for those that are not
/// prebuilt.
pub fn write_added_specs() -> Result<()> {
    let replacement = get_replacement_directory();
    let directory = replacement.clone().unwrap_or("specs".into());
    println!("cargo::rerun-if-changed={}", directory.display());
    let mut paths = spec_files(&directory).map_err(|error| {
        let hint = "KERNELS_SPECS is a directory, absolute or relative to the kernels crate";
        format!("cannot read the specs in {}: {error} ({hint})", directory.display())
    })?;
    let sources = paths.iter().map(|path| Source::read(path, &path.display().to_string()));
    check(&sources.collect::<std::result::Result<Vec<_>, _>>()?)?;
    if replacement.is_none() {
        paths.retain(|path| !PREBUILT_FILES.iter().any(|name| path.ends_with(name)));
    }
    write_macro_call(&paths)
}

/// For `kernels-prebuilt`: writes a macro call for the prebuilt files in `directory`.
pub fn write_prebuilt_specs(directory: &Path) -> Result<()> {
    if get_replacement_directory().is_some() {
        return write_macro_call(&[]);
    }
    let mut paths = PREBUILT_FILES.map(|name| directory.join(name)).to_vec();
    // Cargo reruns a script on every build if a watched path is missing.
    for path in &paths {
        let watched = if path.exists() { path } else { directory };
        println!("cargo::rerun-if-changed={}", watched.display());
    }
    paths.retain(|path| path.exists());
    write_macro_call(&paths)
}

fn get_replacement_directory() -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed=KERNELS_SPECS");
    env::var_os("KERNELS_SPECS").filter(|directory| !directory.is_empty()).map(PathBuf::from)
}

fn write_macro_call(paths: &[PathBuf]) -> Result<()> {
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let features: String = features.split(',').map(|feature| format!(" {feature:?}")).collect();
    let paths: String =
        paths.iter().map(|path| format!("{:?}, ", path.display().to_string())).collect();
    let call = format!("kernels_macros::shipped_specs!({paths};{features});\n");
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("specs.rs"), call)?)
}
