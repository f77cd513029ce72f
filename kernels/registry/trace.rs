//! Call tracing (`KERNELS_TRACE`), and recording of dispatch misses (`KERNELS_RECORD`).

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use kernels_spec::{Expression, Key, SymbolTable, intern_string};

/// Whether tracing or recording is enabled, so that the disabled case costs one load. Initially
/// true, so that the first call reads the environment.
static IS_ENABLED: AtomicBool = AtomicBool::new(true);

static TRACER: LazyLock<Mutex<Tracer>> = LazyLock::new(|| {
    let read_variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty() && value != "0");
    let record_file = read_variable("KERNELS_RECORD").and_then(|path| {
        let opened = File::options().create(true).append(true).open(&path);
        opened
            .inspect_err(|error| {
                log_to_stderr(format_args!("cannot record to {}: {error}", path.display()))
            })
            .ok()
    });
    Mutex::new(Tracer {
        is_tracing: read_variable("KERNELS_TRACE").is_some(),
        record_file,
        record: None,
    })
});

struct Tracer {
    is_tracing: bool,
    record_file: Option<File>,
    record: Option<Record>,
}

/// The misses of each tuple and formula.
type Record = BTreeMap<(Key, Option<&'static str>), Missed>;

fn with_tracer<T>(action: impl FnOnce(&mut Tracer) -> T) -> T {
    let mut tracer = TRACER.lock().unwrap_or_else(PoisonError::into_inner);
    let result = action(&mut tracer);
    IS_ENABLED.store(
        tracer.is_tracing || tracer.record_file.is_some() || tracer.record.is_some(),
        Relaxed,
    );
    result
}

/// Unlike `eprintln!`, this does not panic on a closed pipe.
fn log_to_stderr(message: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("kernels: {message}\n").as_bytes());
}

#[inline]
pub(super) fn is_enabled() -> bool {
    IS_ENABLED.load(Relaxed)
}

#[cold]
pub(super) fn report_call(
    call: &dyn fmt::Display,
    key: Key,
    unnamed_expression: Option<&Expression>,
    is_unlisted: bool,
    time: Duration,
) {
    with_tracer(|tracer| {
        if !tracer.is_tracing && !is_unlisted {
            return;
        }
        let op = SymbolTable::linked().find_op(key);
        let formula = unnamed_expression.or(op.map(|op| &op.expression)).map(Expression::to_string);
        if tracer.is_tracing {
            let suffix = formula.as_ref().map(|formula| format!(", of {formula}"));
            log_to_stderr(format_args!("{call}, in {time:.1?}{}", suffix.unwrap_or_default()));
        }
        if !is_unlisted {
            return;
        }
        let missed = Missed { key, formula: None, calls: 1, time };
        // One write for each line, so that several processes can share the file.
        if let Some(record_file) = &mut tracer.record_file
            && let Err(error) =
                record_file.write_all((missed.format_line(formula.as_deref()) + "\n").as_bytes())
        {
            log_to_stderr(format_args!("cannot record: {error}"));
            tracer.record_file = None;
        }
        if let Some(record) = &mut tracer.record {
            Missed { formula: formula.as_deref().map(intern_string), ..missed }.add_to(record);
        }
    });
}

/// Dispatch misses: calls that took the generic path because no spec lists their tuple.
///
/// Its `Display` form is one line of the record that `kernels suggest` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Missed {
    /// The tuple.
    pub key: Key,
    /// The formula of its op, if that is an expression. Operand `x0` has the first selector.
    pub formula: Option<&'static str>,
    /// The number of calls with this tuple.
    pub calls: u64,
    /// The total duration of those calls.
    pub time: Duration,
}

impl Missed {
    fn add_to(self, record: &mut Record) {
        let total = record.entry((self.key, self.formula)).or_insert(Self {
            calls: 0,
            time: Duration::ZERO,
            ..self
        });
        total.calls += self.calls;
        total.time += self.time;
    }

    /// `formula` has spaces, so it is last.
    fn format_line(&self, formula: Option<&str>) -> String {
        let suffix = formula.map(|formula| format!(" formula={formula}")).unwrap_or_default();
        format!("calls={} ns={} {}{suffix}", self.calls, self.time.as_nanos(), self.key)
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_line(self.formula))
    }
}

/// Starts to record, in memory, the calls of this process whose tuple no spec lists.
pub fn start_recording() {
    with_tracer(|tracer| {
        tracer.record.get_or_insert_default();
    });
}

/// Stops recording and returns the misses in descending order of total time.
pub fn take_record() -> Vec<Missed> {
    let mut record: Vec<_> =
        with_tracer(|tracer| tracer.record.take()).unwrap_or_default().into_values().collect();
    record.sort_by_key(|missed| std::cmp::Reverse(missed.time));
    record
}
