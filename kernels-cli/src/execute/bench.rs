//! `kernels bench`

use std::time::Duration;

use anyhow::Result;
use kernels::{Options, Path};
use serde_json::json;

use super::clock::Clock;
use super::{Job, Settings, ceiling, memory, start_spinner};
use crate::fields::describe_tuple;
use crate::inspect::explanation_to_json;
use crate::report::{Report, format_labeled, format_table};

pub fn bench<'a>(load: impl FnOnce() -> Result<(Box<dyn Job>, &'a Settings)>) -> Result<Report> {
    let spinner = start_spinner("loading");
    let (mut job, settings) = load()?;
    let (options, budget) =
        (settings.options(), Duration::from_millis(settings.milliseconds.into()));
    let explanation = job.explain(options)?;
    let (mut json, resident) = (explanation_to_json(&explanation), memory::reset_peak_rss());
    job.run(options)?;
    let clock = Clock::for_job(&*job);
    let peak =
        memory::read_peak_rss().zip(resident).map(|(peak, before)| peak.saturating_sub(before));
    json["peak_bytes"] = json!(peak.filter(|_| clock.gpu_name().is_none()));
    json["gpu"] = json!(clock.gpu_name());
    job.fetch()?;
    let saved = settings.save(&job.outputs())?;

    spinner.set_message("timing");
    let output_bytes = job.outputs().iter().map(|(_, output)| output.byte_count()).sum();
    let bytes = job.input_bytes() + output_bytes;
    let ceiling = ceiling::measure(&clock, budget, job.input_bytes(), output_bytes)?;
    let format_row = |name: &str, preallocated: Duration, allocating: Option<Duration>| {
        let (gigabytes_per_second, ceiling_fraction) = (
            bytes as f64 / preallocated.as_secs_f64() / 1e9,
            ceiling.div_duration_f64(preallocated),
        );
        let allocating = allocating.map_or_else(String::new, |time| format!("{time:.2?}"));
        vec![
            name.into(),
            format!("{preallocated:.2?}"),
            allocating,
            format!("{gigabytes_per_second:.1}"),
            format!("{:.0}%", 100.0 * ceiling_fraction),
        ]
    };

    // On a GPU both paths launch the same kernels, so only one is timed.
    let only_path = options.path.or(clock.gpu_name().map(|_| explanation.path));
    let mut rows = Vec::new();
    for path in [Path::Specialized, Path::Generic] {
        let (name, forced) = (path.to_string(), Options { path: Some(path), ..options });
        if only_path.is_some_and(|only_path| only_path != path) {
            continue;
        }
        if job.explain(forced).is_err() {
            rows.push(vec![name, "none".into()]);
            continue;
        }
        let preallocated = clock.measure_median(budget, || job.rerun(forced))?;
        let allocating = clock.measure_median(budget, || job.run(forced))?;
        rows.push(format_row(&name, preallocated, Some(allocating)));
        json[name] = json!({ "seconds": preallocated.as_secs_f64(), "allocating_seconds": allocating.as_secs_f64() });
    }
    rows.push(format_row("memory ceiling", ceiling, None));
    json["ceiling"] = json!({ "seconds": ceiling.as_secs_f64(), "bytes": bytes });
    for (name, work) in job.extra_benchmarks() {
        let time = clock.measure_median(budget, || work(options))?;
        rows.push(vec![name.into(), String::new(), format!("{time:.2?}")]);
        json[name.replace(' ', "_")] = json!({ "allocating_seconds": time.as_secs_f64() });
    }

    let mut lines = describe_tuple(explanation.key);
    job.describe_inputs().append_to(&mut lines, &mut json);
    lines.push(("using", clock.describe(&explanation)));
    let header = ["median", "given buffer", "new buffer", "GB/s", "of ceiling"].map(String::from);
    Ok(Report::new(format_labeled(lines) + "\n" + &format_table(header.into(), rows), json)
        .with_stream(saved.report_stream))
}
