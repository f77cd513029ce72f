//! `kernels warm`

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use kernels::cuda::{self, Compiler, Device};
use kernels::registry;
use kernels_spec::{Field, Key};
use serde_json::json;

use crate::fields::FieldArgs;
use crate::parallel;
use crate::report::{Report, format_labeled};
use crate::signals::{check_interrupt, defer_signals};

pub fn warm(fields: &FieldArgs, architecture: Option<u32>) -> Result<Report> {
    let keys = select_keys(fields)?;
    let architecture = match architecture {
        Some(architecture) => architecture,
        None => Device::new(0).context("cannot query a GPU; pass --architecture")?.architecture(),
    };
    let compiler = Compiler::new(architecture)?;
    let cache_directory =
        compiler.cache().context("there is no home directory; set KERNELS_CACHE")?;

    let mut sources = HashSet::new();
    for &key in &keys {
        sources.extend(cuda::sources(key)?);
    }
    let sources = Vec::from_iter(sources);
    let progress_bar =
        ProgressBar::new(sources.len() as u64).with_finish(indicatif::ProgressFinish::AndClear);
    let compile = |source| {
        check_interrupt()?;
        let compiled = compiler.compile(source)?;
        if let Some(error) = compiled.cache_error {
            bail!("cannot write the cache in {}: {error}", cache_directory.display());
        }
        progress_bar.inc(1);
        Ok(usize::from(compiled.was_cached))
    };
    // After an error, the remaining sources are skipped.
    let has_failed = AtomicBool::new(false);
    let run_task = |index: usize| match has_failed.load(Relaxed) {
        true => Ok(0),
        false => compile(&sources[index]).inspect_err(|_| has_failed.store(true, Relaxed)),
    };
    // The cache is written through temporary files.
    let cached_count: usize =
        defer_signals(|| parallel::map(sources.len(), &run_task).sum::<Result<_>>())?;
    let compiled_count = sources.len() - cached_count;

    let (major, minor) = compiler.version();
    let text = format_labeled([
        ("tuples", keys.len().to_string()),
        ("kernels", format!("{compiled_count} compiled, {cached_count} were there")),
        ("for", format!("architecture {architecture}, by NVRTC {major}.{minor}")),
        ("cache", cache_directory.display().to_string()),
    ]);
    let json = json!({
        "tuples": keys.len(), "compiled": compiled_count, "cached": cached_count,
        "architecture": architecture, "cache": cache_directory.display().to_string(),
    });
    Ok(Report::new(text, json))
}

/// The registered CUDA tuples that match `fields`, or else the single tuple that `fields`
/// specifies.
fn select_keys(fields: &FieldArgs) -> Result<Vec<Key>> {
    let filter = fields.filter()?;
    if filter.codes(Field::Device).contains(&kernels_spec::Device::Cpu.code()) {
        bail!("only CUDA kernels are compiled at run time; leave `device=cpu` out");
    }
    let listed = registry::all().into_iter().map(|specialization| specialization.key());
    let listed: Vec<_> = listed.filter(|&key| key.is_cuda() && filter.matches(key)).collect();
    if !listed.is_empty() {
        return Ok(listed);
    }
    Ok(vec![
        fields
            .get_named_key()
            .context("no listed CUDA tuple has these fields, and they do not name another")?,
    ])
}
