//! The program that gives a crate the binary over its own specs. It tests itself, by running again
//! with `CHILD_VARIABLE` set.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode};

use npyz::WriterBuilder;

kernels::specs!("tests/spec_ops.toml");

const CHILD_VARIABLE: &str = "KERNELS_TEST_CHILD";
const TUPLE: &str = "op=gated selectors=dst,src,src reducer=sum";
const FORMULA: &str = "gated(query, key, value) = sigmoid(query + key) * value";

fn main() -> ExitCode {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        return kernels_cli::main();
    }
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("spec_ops.toml"), include_str!("spec_ops.toml")).unwrap();
    check_results(directory.path());
    check_reports(directory.path());
    check_suggested_spec(directory.path());
    ExitCode::SUCCESS
}

/// Runs this program as the binary, and asserts that its report has each of `fragments`.
#[track_caller]
fn assert_report(directory: &Path, arguments: &str, fragments: &[&str]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(arguments.split_whitespace()).current_dir(directory);
    let output =
        command.env(CHILD_VARIABLE, "1").env("KERNELS_RECORD", "missed.txt").output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(fragments.iter().all(|fragment| report.contains(fragment)), "{arguments}: {report}");
    report
}

fn check_results(directory: &Path) {
    fs::write(directory.join("edges.csv"), "0,1\n1,1\n1,0\n").unwrap();
    // Every gate is sigmoid(0) = 1/2, whose derivative is 1/4.
    for (name, values) in
        [("Q", [1.0f32, 1.0]), ("K", [-1.0, -1.0]), ("V", [4.0, 8.0]), ("G", [1.0, 2.0])]
    {
        let file = File::create(directory.join(format!("{name}.npy"))).unwrap();
        let options = npyz::WriteOptions::<f32>::new().default_dtype().shape(&[2]);
        let mut writer = options.writer(file).begin_nd().unwrap();
        writer.extend(values).unwrap();
        writer.finish().unwrap();
    }
    let read_npy = |name| {
        let file = npyz::NpyFile::new(File::open(directory.join(name)).unwrap());
        file.unwrap().into_vec::<f32>().unwrap()
    };
    let files = "--input Q.npy --input K.npy --input V.npy --out Y.npy";
    let fragments = [FORMULA, "specialized (tests/spec_ops.toml:"];

    let forward = format!("run graph {TUPLE} --graph edges.csv {files}");
    assert_report(directory, &forward, &fragments);
    assert_eq!(read_npy("Y.npy"), [4.0, 6.0]);
    assert_report(directory, &format!("{forward} mode=grad_both --grad-out G.npy"), &fragments);
    let gradients = ["Y.grad_query.npy", "Y.grad_key.npy", "Y.grad_value.npy"].map(read_npy);
    assert_eq!(gradients, [[2.0, 6.0], [2.0, 6.0], [1.0, 1.5]]);
    assert_report(directory, &format!("run elementwise op=gated {files}"), &fragments);
    assert_eq!(read_npy("Y.npy"), [2.0, 4.0]);
}

fn check_reports(directory: &Path) {
    for (arguments, fragment) in [
        (
            format!("bench {TUPLE} mode=grad_both --nodes 99 --milliseconds 1"),
            "f32 [99, 64], generated",
        ),
        (format!("explain {TUPLE} dtype=float32"), "spmm(Gated_"),
        (format!("explain {TUPLE} dtype=f64"), "[[op]]\nname = \"gated\""),
        (format!("expand {TUPLE}"), "functions::Sigmoid::eval"),
        (format!("expand {TUPLE} mode=grad_both device=cuda"), "==== The kernel"),
        ("expand elementwise op=gated device=cuda".into(), "==== The kernel"),
        ("list op=gated".into(), "6 tuples"),
        ("check spec_ops.toml".into(), "7 tuples"),
    ] {
        assert_report(directory, &arguments, &[FORMULA, fragment]);
    }
    let coverage = "coverage graph index=i32 dtype=f32 reducer=sum mode=forward device=cuda";
    assert_report(directory, coverage, &["1/64", "1/4096"]);
}

/// The entry of an unlisted tuple repeats the op, so it is valid with or without the op's file.
fn check_suggested_spec(directory: &Path) {
    assert_report(directory, &format!("run {TUPLE} dtype=f64 --nodes 9"), &["generic"]);
    let suggested =
        assert_report(directory, "suggest missed.txt", &["sigmoid(query + key) * value"]);
    fs::write(directory.join("mine.toml"), suggested).unwrap();
    for other_file in ["", "spec_ops.toml"] {
        assert_report(
            directory,
            &format!("check mine.toml {other_file}"),
            &["mine.toml: 1 tuples"],
        );
    }
}
