//! The commands of the `kernels` binary.

// Code that only one family uses is unused in a build without that family.
#![cfg_attr(not(feature = "all-families"), allow(unused))]

#[cfg(feature = "elementwise")]
mod elementwise;
mod execute;
mod fields;
mod files;
#[cfg(any(feature = "graph", feature = "elementwise"))]
mod formula;
#[cfg(feature = "graph")]
mod graph;
mod inspect;
mod parallel;
#[cfg(feature = "reduce")]
mod reduce;
mod report;
mod signals;
mod sort;
mod warm;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::execute::{Job, Settings};
use crate::fields::FieldArgs;
use crate::report::{Report, ReportStream};

const EXAMPLES: &str = "\
Examples:
  kernels run graph op=copy_lhs selectors=src reducer=mean
  kernels bench graph op=mul selectors=src,edge reducer=sum --graph edges.csv
  kernels explain op=copy_lhs selectors=src reducer=sum dtype=i32
  kernels list op=dot dtype=f32

Exit codes: 0 for success, 1 for a bad file or call, 2 for a bad command line.";

/// Inspect the kernel registry, and run and time kernels on files.
#[derive(Parser)]
#[command(name = "kernels", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a kernel on files, or on generated data
    #[command(subcommand)]
    Run(Family),
    /// Time the specialization, the generic path and the memory ceiling
    #[command(subcommand)]
    Bench(Family),
    /// List the registered tuples
    #[command(after_help = "Example:\n  kernels list op=mul dtype=half mode=forward --all")]
    List {
        #[command(flatten)]
        fields: FieldArgs,
        /// Print a line for each tuple, however many there are
        #[arg(long)]
        all: bool,
    },
    /// Show which dispatch path a tuple takes, and why
    #[command(
        after_help = "Example:\n  kernels explain op=mul selectors=src,edge reducer=sum dtype=f32"
    )]
    Explain(FieldArgs),
    /// Show how many tuples of each op and dtype are specialized
    #[command(after_help = "Example:\n  kernels coverage graph mode=forward")]
    Coverage(FieldArgs),
    /// Print the code that a tuple expands to
    #[command(
        after_help = "Example:\n  kernels expand op=mul selectors=src,edge reducer=sum dtype=f32"
    )]
    Expand(FieldArgs),
    /// Compile CUDA kernels into the cache ahead of their first call
    #[command(after_help = "Example:\n  kernels warm graph dtype=f32 --architecture 90")]
    Warm {
        #[command(flatten)]
        fields: FieldArgs,
        /// The compute capability, as in 90 for 9.0 [default: that of the first GPU]
        #[arg(long)]
        architecture: Option<u32>,
    },
    /// Check spec files without building them
    #[command(after_help = "Example:\n  kernels check specs/graph-cpu.toml mine.toml")]
    Check {
        /// Files or directories that are built together
        #[arg(default_value = "specs")]
        files: Vec<PathBuf>,
    },
    /// Turn a record of generic calls into spec entries, costliest first
    #[command(
        after_help = "Example:\n  KERNELS_RECORD=missed.txt ./program\n  kernels suggest missed.txt > specs/mine.toml"
    )]
    Suggest {
        /// Files written through KERNELS_RECORD
        #[arg(required = true)]
        records: Vec<PathBuf>,
    },
    /// Print the shape, entries and dtype of a data file
    #[command(after_help = "Example:\n  kernels info matrix.mtx.gz --json")]
    Info {
        /// Matrix Market, an edge list, .npy or .npz
        file: PathBuf,
    },
}

#[derive(Subcommand)]
enum Family {
    /// Message passing, softmax and attention
    #[cfg(feature = "graph")]
    Graph(graph::Arguments),
    /// Aggregates, monoids and scans of dense and sparse data
    #[cfg(feature = "reduce")]
    Reduce(reduce::Arguments),
    /// Quantized, fixed-point and boolean modes, with broadcasting
    #[cfg(feature = "elementwise")]
    Elementwise(elementwise::Arguments),
}

impl Family {
    #[cfg_attr(not(feature = "reduce"), expect(unused_variables))]
    fn load(&self, is_benchmark: bool) -> Result<(Box<dyn Job>, &Settings)> {
        match *self {
            #[cfg(feature = "graph")]
            Self::Graph(ref arguments) => {
                execute::load(&arguments.fields, &arguments.settings, || graph::load(arguments))
            }
            #[cfg(feature = "reduce")]
            Self::Reduce(ref arguments) => {
                execute::load(&arguments.fields, &arguments.settings, || {
                    reduce::load(arguments, is_benchmark)
                })
            }
            #[cfg(feature = "elementwise")]
            Self::Elementwise(ref arguments) => {
                execute::load(&arguments.fields, &arguments.settings, || {
                    elementwise::load(arguments)
                })
            }
        }
    }
}

impl Command {
    fn execute(self) -> Result<Report> {
        match self {
            Self::Run(family) => execute::run(|| family.load(false)),
            Self::Bench(family) => execute::bench(|| family.load(true)),
            Self::List { fields, all } => inspect::list(&fields, all),
            Self::Explain(fields) => inspect::explain(&fields),
            Self::Coverage(fields) => inspect::coverage(&fields),
            Self::Expand(fields) => inspect::expand(&fields),
            Self::Warm { fields, architecture } => warm::warm(&fields, architecture),
            Self::Check { files } => inspect::check(&files),
            Self::Suggest { records } => inspect::suggest(&records),
            Self::Info { file } => inspect::info(&file),
        }
    }
}

/// Inserts the family subcommand after `run` or `bench` if the `field=value` arguments imply it.
fn insert_implied_family(mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let command = arguments
        .iter()
        .skip(1)
        .position(|argument| argument != "--json")
        .map_or(0, |skipped| skipped + 1);
    let rest: Vec<&str> =
        arguments[command..].iter().filter_map(|argument| argument.to_str()).collect();
    if let ["run" | "bench", next, ..] = rest[..]
        && !kernels_spec::Family::NAMES.contains(&next)
        && let Some(family) = fields::infer_family(&rest)?
    {
        arguments.insert(command + 1, family.name().into());
    }
    Ok(arguments)
}

/// Runs the command in the process's arguments, over the ops and specs that the program links.
pub fn main() -> ExitCode {
    let result = insert_implied_family(std::env::args_os().collect()).and_then(|arguments| {
        let Cli { command, json } = Cli::parse_from(arguments);
        let report = command.execute()?;
        let mut stream: Box<dyn Write> = match report.stream {
            ReportStream::Stdout if report.succeeded || json => Box::new(std::io::stdout()),
            ReportStream::Stdout | ReportStream::Stderr => Box::new(std::io::stderr()),
            ReportStream::Discard => Box::new(std::io::sink()),
        };
        match stream.write_all((report.render(json) + "\n").as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(report.succeeded),
        }
    });
    match result {
        Ok(succeeded) => ExitCode::from(u8::from(!succeeded)),
        Err(error) => {
            // A failed write to stderr cannot be reported.
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::from(if error.is::<kernels_spec::NameError>() { 2 } else { 1 })
        }
    }
}
