//! End-to-end tests of the binary: registry commands, files, and the graph family.
#![cfg(all(feature = "graph", feature = "all-dtypes"))]

#[path = "commands/cuda.rs"]
mod cuda;
#[cfg(feature = "elementwise")]
#[path = "commands/elementwise.rs"]
mod elementwise;
#[cfg(feature = "all-families")]
#[path = "commands/formulas.rs"]
mod formulas;
#[cfg(feature = "all-families")]
#[path = "commands/manual.rs"]
mod manual;
#[cfg(target_os = "linux")]
#[path = "commands/output.rs"]
mod output;
#[cfg(feature = "reduce")]
#[path = "commands/reduce.rs"]
mod reduce;
#[cfg(feature = "all-families")]
#[path = "commands/reports.rs"]
mod reports;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const SUM: &str = "op=copy_lhs selectors=src reducer=sum";

fn encode_npy<T: npyz::AutoSerialize>(shape: &[u64], values: &[T]) -> Vec<u8> {
    use npyz::WriterBuilder;
    let mut bytes = Vec::new();
    let options = npyz::WriteOptions::<T>::new().default_dtype().shape(shape);
    let mut writer = options.writer(&mut bytes).begin_nd().unwrap();
    values.iter().for_each(|value| writer.push(value).unwrap());
    writer.finish().unwrap();
    bytes
}

/// A directory to run the binary in.
struct Directory(TempDir);

impl Directory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn write_npy<T: npyz::AutoSerialize>(&self, name: &str, shape: &[u64], values: &[T]) -> &Self {
        std::fs::write(self.0.path().join(name), encode_npy(shape, values)).unwrap();
        self
    }

    fn write_npz(&self, name: &str, arrays: &[(&str, Vec<u8>)]) -> &Self {
        let mut zip = zip::ZipWriter::new(std::fs::File::create(self.0.path().join(name)).unwrap());
        for (name, bytes) in arrays {
            zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
                .unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap();
        self
    }

    fn read_npy<T: npyz::Deserialize>(&self, name: &str) -> Vec<T> {
        npyz::NpyFile::new(std::fs::File::open(self.0.path().join(name)).unwrap())
            .unwrap()
            .into_vec()
            .unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        // `.ci/gpu` may run these tests on another machine than built them.
        let binary_path = std::env::var_os("KERNELS_BINARY");
        let mut command = Command::new(binary_path.unwrap_or(env!("CARGO_BIN_EXE_kernels").into()));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    #[track_caller]
    fn run_text(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_text(&format!("{arguments} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, code: i32, message: &str) {
        let output = self.command(arguments).output().unwrap();
        let output_text = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code) && output_text.contains(message),
            "{arguments}: {:?} {output_text}",
            output.status
        );
    }
}

#[test]
fn list_groups_tuples_unless_all_is_passed() {
    let directory = Directory::new();
    let (grouped, all) =
        (directory.run_text("list device=cpu"), directory.run_json("list device=cpu"));
    assert!(
        grouped.lines().count() < 100
            && grouped.contains(&format!("\n{} tuples", all.as_array().unwrap().len()))
    );
    assert_eq!(
        directory.run_text("list device=cpu op=dot dtype=f32 --all").lines().count(),
        2 * 9 * 6 * 4 + 1
    );
    let found =
        directory.run_json(&format!("list {SUM} device=cpu dtype=F64 index=i64 mode=forward"));
    assert_eq!(
        (found.as_array().unwrap().len(), &found[0]["file"]),
        (1, &json!("specs/graph-cpu.toml"))
    );
}

#[test]
fn list_and_coverage_fit_100_columns() {
    let directory = Directory::new();
    for command in ["list", "list op=dot dtype=f32", "list dtype=i16", "coverage"] {
        let text = directory.run_text(command);
        assert!(text.lines().all(|line| line.len() <= 100), "{text}");
        let records = directory.run_json(command);
        let records = records.as_array().unwrap();
        if command == "coverage" {
            let words = std::collections::HashSet::<_>::from_iter(text.split_whitespace());
            let mut names = records.iter().flat_map(|record| [&record["op"], &record["dtype"]]);
            assert!(names.all(|name| words.contains(name.as_str().unwrap())), "{text}");
        } else {
            let counts =
                text.lines().filter_map(|line| line.get(..8)?.trim().parse::<usize>().ok());
            assert_eq!(counts.sum::<usize>(), records.len(), "{text}");
        }
    }
}

#[test]
fn explain_prints_the_spec_line_or_a_valid_entry() {
    let directory = Directory::new();
    let listed = directory.run_json(&format!("explain {SUM}"));
    let spec = include_str!("../../specs/graph-cpu.toml");
    assert_eq!(listed["path"], "specialized");
    assert_eq!(spec.lines().nth(listed["line"].as_u64().unwrap() as usize - 1), Some("[[kernel]]"));
    assert_eq!(listed["loops"], json!(["spmm(Identity, Plain<Sum>, f32)/Full"]));

    let unlisted = directory.run_json(&format!("explain graph {SUM} dtype=u16"));
    assert_eq!(
        (&unlisted["path"], &unlisted["reason"]),
        (&json!("generic"), &json!("no spec lists the tuple"))
    );
    assert_eq!(unlisted["nearest"][0]["reducer"], "sum");
    directory.write("pasted.toml", unlisted["spec_entry"].as_str().unwrap());
    assert_eq!(directory.run_json("check pasted.toml")["files"][0]["tuples"], 1);
}

#[test]
fn coverage_counts_tuples_and_expand_prints_code() {
    let directory = Directory::new();
    let records =
        directory.run_json("coverage op=copy_lhs mode=forward index=i32 dtype=f16 dtype=i8");
    let counts: Vec<_> = records
        .as_array()
        .unwrap()
        .iter()
        .map(|record| json!([record["dtype"], record["specialized"], record["valid"]]))
        .collect();
    assert_eq!(counts, [json!(["f16", 15, 18]), json!(["i8", 0, 18])]);
    assert!(
        directory
            .run_text("coverage graph")
            .lines()
            .any(|line| line.split(' ').any(|word| word == "gat") && line.contains("all"))
    );
    assert!(
        directory.run_text(&format!("expand {SUM}")).contains("::kernels::graph::kernel::sum::<")
    );
}

#[test]
fn errors_have_messages_and_exit_codes() {
    let directory = Directory::new();
    directory
        .write("bad.toml", "[[kernel]]\nfamily = 'grpah'\n")
        .write("edges.csv", "0,1\n1,x\n")
        .write("ok.csv", "0,1\n");
    directory.write_npy("x.npy", &[3], &[1.0f32; 3]);
    directory.assert_fails("check bad.toml", 1, "did you mean `graph`?\n --> bad.toml:2:10");
    directory.assert_fails("check missing.toml", 1, "cannot read missing.toml");
    directory.assert_fails(
        "explain op=mul selectors=src,edge reducer=summ",
        2,
        "did you mean `sum`?",
    );
    directory.write("long.toml", &"#".repeat((1 << 20) + 1));
    directory.assert_fails("check long.toml", 1, "a spec has at most 1048576 bytes");
    directory.assert_fails("run op=mull", 2, "did you mean `mul`?");
    directory.assert_fails("run reducer=sum", 2, "name a family");
    directory.assert_fails("run graph op=mul selectors=src reducer=sum", 2, "needs two selectors");
    directory.assert_fails(&format!("run graph {SUM} --graph edges.csv"), 1, "edges.csv:2:");
    directory.assert_fails(
        &format!("run graph {SUM} --graph ok.csv --lhs x.npy --out y.npy"),
        1,
        "lhs: expected 2 rows",
    );
    directory.assert_fails(
        &format!("run graph {SUM} dtype=f64 --lhs x.npy"),
        1,
        "lhs: expected dtype f64, found f32",
    );
    directory.assert_fails(&format!("run graph {SUM} --rhs x.npy"), 1, "does not read --rhs");
    directory.assert_fails(
        &format!("run graph {SUM} dtype=u16 --path specialized"),
        1,
        "no spec lists the tuple",
    );
    assert!(!directory.0.path().join("y.npy").exists());
}

#[test]
fn spmm_forward_and_backward_match_expected_values() {
    let directory = Directory::new();
    directory.write(
        "a.mtx",
        "%%MatrixMarket matrix coordinate real general\n2 3 4\n1 3 2\n2 1 -1\n1 3 0.5\n2 2 4\n",
    );
    directory.write_npy("x.npy", &[3, 2], &[1.0f64, 2.0, 3.0, 4.0, 5.0, 6.0]).write_npy(
        "n.npy",
        &[3],
        &[1i64, 2, 3],
    );
    assert_eq!(
        directory.run_json("info a.mtx"),
        json!({ "kind": "sparse matrix", "shape": [2, 3], "entries": 4, "dtype": "f64" })
    );

    let report = directory.run_json(
        "run op=mul selectors=src,edge reducer=sum --graph a.mtx --lhs x.npy --out y.npy",
    );
    assert_eq!(
        (&report["path"], &report["tuple"]["dtype"]),
        (&json!("specialized"), &json!("f64"))
    );
    assert_eq!(directory.read_npy::<f64>("y.npy"), [12.5, 15.0, 11.0, 14.0]);
    assert_eq!(
        directory.run_json(&format!("run graph {SUM} --graph a.mtx --lhs n.npy --out y.npy"))["path"],
        "generic"
    );
    assert_eq!(directory.read_npy::<i64>("y.npy"), [6, 3]);

    directory.write_npy("g.npy", &[2, 2], &[1.0f64, 0.0, 0.0, 1.0]);
    directory.run_text("run graph op=mul selectors=src,edge reducer=sum mode=grad_both --graph a.mtx --lhs x.npy --grad-out g.npy --out d.npy");
    assert_eq!(directory.read_npy::<f64>("d.grad_lhs.npy"), [0.0, -1.0, 0.0, 4.0, 2.5, 0.0]);
    assert_eq!(directory.read_npy::<f64>("d.grad_rhs.npy"), [5.0, 2.0, 5.0, 4.0]);
}

#[test]
fn integer_weights_stay_exact() {
    let directory = Directory::new();
    let matrix = "%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 9007199254740993\n";
    let copy = "run op=copy_rhs selectors=edge reducer=sum --graph a.mtx --out y.npy";
    directory.write("a.mtx", matrix).run_text(&format!("{copy} dtype=i64"));
    assert_eq!(directory.read_npy::<i64>("y.npy"), [9_007_199_254_740_993]);
    directory.assert_fails(&format!("{copy} dtype=i32"), 1, "does not fit dtype i32");
}

#[test]
fn every_op_and_mode_runs_on_generated_data() {
    let directory = Directory::new();
    let tuples = directory.run_json("list graph device=cpu dtype=bf16 index=i64");
    let is_sample = |tuple: &&Value| {
        ["max", ""].contains(&tuple["reducer"].as_str().unwrap_or(""))
            && ["src", "dst,edge", ""].contains(&tuple["selectors"].as_str().unwrap_or(""))
    };
    let mut run_count = 0;
    for tuple in tuples.as_array().unwrap().iter().filter(is_sample) {
        let mut fields = tuple.as_object().unwrap().clone();
        fields.retain(|name, _| name != "file" && name != "line");
        let arguments: Vec<_> = fields
            .iter()
            .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))
            .collect();
        let report = directory.run_json(&format!(
            "bench {} --nodes 50 --width 2,3 --milliseconds 1",
            arguments.join(" ")
        ));
        assert_eq!(report["tuple"], Value::from(fields));
        assert!(
            ["specialized", "generic", "ceiling"]
                .iter()
                .all(|measurement| report[measurement]["seconds"].is_f64())
        );
        run_count += 1;
    }
    assert_eq!(run_count, 40);
}

#[test]
fn trace_logs_each_call_and_suggest_converts_the_record() {
    let directory = Directory::new();
    for fields in ["dtype=u16", "dtype=f32", "dtype=u16"] {
        let mut command = directory.command(&format!("run graph {SUM} {fields} --nodes 9"));
        let trace = command
            .env("KERNELS_RECORD", "missed.txt")
            .env("KERNELS_TRACE", "1")
            .output()
            .unwrap()
            .stderr;
        assert!(String::from_utf8(trace).unwrap().starts_with(&format!(
            "kernels: family=graph device=cpu op=copy_lhs index=i32 {fields}"
        )));
    }
    directory.write("other.txt", "calls=1 ns=90000000000 family=graph op=relu_add index=i32 dtype=f32 selectors=src,edge reducer=max\r\n");
    let suggested = directory.run_json("suggest missed.txt other.txt");
    assert_eq!(
        (&suggested[0]["tuple"]["op"], &suggested[1]["calls"]),
        (&json!("relu_add"), &json!(2))
    );
    directory.write("mine.toml", &directory.run_text("suggest missed.txt other.txt"));
    assert_eq!(directory.run_json("check mine.toml")["files"][0]["tuples"], 2);
    directory.write("evil.txt", "\nop=a\"]\n").assert_fails(
        "suggest evil.txt",
        1,
        "evil.txt:2: expected a value of letters, digits, `_` and `,`",
    );
}

/// The first release wrote `record.txt` through `KERNELS_RECORD`, and `suggested.toml` from that.
#[test]
fn suggest_reads_a_record_of_the_first_release() {
    let directory = Directory::new();
    let actual = directory
        .write("record.txt", include_str!("stored/record.txt"))
        .run_text("suggest record.txt");
    assert_eq!(actual, include_str!("stored/suggested.toml"));
}

#[test]
fn broken_pipe_is_ignored_and_piped_output_has_no_color() {
    let directory = Directory::new();
    let mut child = directory
        .command("list --all")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    let help = directory.run_text("run graph --help");
    assert!(help.contains("Examples:") && !help.contains('\x1b'));
}
