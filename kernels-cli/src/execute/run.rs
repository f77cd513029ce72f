//! `kernels run`

use anyhow::Result;
use serde_json::{Map, json};

use super::clock::Clock;
use super::save::SavedFiles;
use super::{Job, Settings, start_spinner};
use crate::fields::{describe_tuple, format_location};
use crate::inspect::explanation_to_json;
use crate::parallel;
use crate::report::{Report, format_labeled};

pub fn run<'a>(load: impl FnOnce() -> Result<(Box<dyn Job>, &'a Settings)>) -> Result<Report> {
    let spinner = start_spinner("loading");
    let (mut job, settings) = load()?;
    let explanation = job.explain(settings.options())?;
    spinner.set_message("running");
    let clock = Clock::for_job(&*job);
    let time = clock.time(|| job.run(settings.options()))?;
    spinner.set_message("saving");
    job.fetch()?;
    let results = job.outputs();
    let (mut saved, mut summaries) = (Ok(SavedFiles::default()), Ok(Vec::new()));
    parallel::join(&mut || saved = settings.save(&results), &mut || {
        summaries = results.iter().map(|(_, output)| output.summarize()).collect();
    });
    let (saved, summaries) = (saved?, summaries?);

    let location = match explanation.path {
        kernels::Path::Specialized => explanation.specialization.as_ref().map(format_location),
        kernels::Path::Generic => None,
    };
    let mut lines = describe_tuple(explanation.key);
    let mut json = explanation_to_json(&explanation);
    job.describe_inputs().append_to(&mut lines, &mut json);
    lines.extend([
        (
            "path",
            format!("{} ({})", explanation.path, location.unwrap_or(explanation.reason.into())),
        ),
        ("using", clock.describe(&explanation)),
        ("time", format!("{time:.2?} for a first call")),
    ]);
    lines.extend(saved.paths.iter().map(|path| ("saved", path.display().to_string())));
    let scalar = summaries.last().and_then(|(_, json)| json["value"].as_str().map(str::to_owned));
    let mut outputs = Map::new();
    for (&(name, _), (text, json)) in results.iter().zip(summaries) {
        lines.push((name, text));
        outputs.insert(name.into(), json);
    }

    json["seconds"] = json!(time.as_secs_f64());
    json["gpu"] = json!(clock.gpu_name());
    json["outputs"] = outputs.into();
    Ok(Report::new(format_labeled(lines) + &scalar.unwrap_or_default(), json)
        .with_stream(saved.report_stream))
}
