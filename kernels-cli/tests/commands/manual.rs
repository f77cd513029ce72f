//! The commands that the manual and `--help` show all run.

use crate::Directory;

const BINARY: &str = include_str!("../../../docs/binary.md");
const SPECS: &str = include_str!("../../../docs/specs.md");
const FAMILIES: [&str; 2] =
    [include_str!("../../../docs/reduce.md"), include_str!("../../../docs/elementwise.md")];

const HELP_SUBCOMMANDS: &str =
    ",run graph,run reduce,run elementwise,list,explain,coverage,expand,check,suggest,info";

/// The files that the examples name.
fn create_directory() -> Directory {
    let directory = Directory::new();
    let matrix = "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 2\n2 1 -1\n";
    for name in ["A.mtx", "A.npz", "matrix.mtx.gz"] {
        directory.write(name, matrix);
    }
    directory.write("edges.csv", "0,1\n").write("missed.txt", "").write("mine.toml", "");
    std::fs::create_dir(directory.0.path().join("specs")).unwrap();
    directory.write("specs/graph-cpu.toml", include_str!("../../../specs/graph-cpu.toml"));
    directory.write_npy("X.npy", &[3, 2], &[1.0f32; 6]).write_npy("S.npy", &[3], &[0.5f32; 3]);
    directory.write_npy("A.npy", &[2], &[1i8, 2]).write_npy("B.npy", &[2], &[3i8, 4]);
    directory
}

/// Rewrites `command` to use small inputs and a short time budget.
fn shrink_command(command: &str) -> String {
    let command = command.split('>').next().unwrap().replace("4096", "64");
    // The runner splits arguments at spaces, so a quoted formula loses its own.
    let unquote = |(index, part): (usize, &str)| {
        if index % 2 == 1 { part.replace(' ', "") } else { part.into() }
    };
    let mut command: String = command.split('\'').enumerate().map(unquote).collect();
    if command.contains(" graph ")
        && command.starts_with(['r', 'b'])
        && !command.contains("--graph")
    {
        command += " --nodes 99";
    }
    if command.starts_with("bench") { command + " --milliseconds 1" } else { command }
}

#[test]
fn every_example_runs() {
    let directory = create_directory();
    let helps: Vec<_> = HELP_SUBCOMMANDS
        .split(',')
        .map(|subcommand| directory.run_text(&format!("{subcommand} --help")))
        .collect();
    for page in helps.iter().map(String::as_str).chain([BINARY]).chain(FAMILIES) {
        let lines = page.lines().map(|line| line.trim_start_matches([' ', '$']));
        let commands = lines.filter_map(|line| line.strip_prefix("kernels "));
        let outputs = commands
            .filter(|command| !command.contains("cuda"))
            .map(|command| directory.run_text(&shrink_command(command)));
        assert!(outputs.count() > 0, "{page}");
    }
}

#[test]
fn add_kernel_tutorial_matches_the_output() {
    let block = |start: &str| SPECS.split_once(start).unwrap().1.split_once("```").unwrap().0;
    let (command, documented) = block("$ cargo run --release -- ").split_once('\n').unwrap();
    let (directory, entry) = (Directory::new(), block("```toml\n"));
    let output_text = directory.run_text(command);
    assert!(
        output_text.contains(documented) && entry.lines().all(|line| output_text.contains(line)),
        "{output_text}"
    );
    assert_eq!(
        directory.write("new.toml", entry).run_json("check new.toml")["files"][0]["tuples"],
        1
    );
}

#[test]
fn documented_op_matches_the_example_crate() {
    let documented = SPECS.split_once("kernels::ops! {").unwrap().1.split_once("; //").unwrap().0;
    let example = include_str!("../../../examples/gine/src/lib.rs");
    assert!(documented.lines().all(|line| example.contains(line)), "{documented}");
}

#[test]
fn documented_spec_op_passes_the_check() {
    let tables = SPECS.split_once("```toml\n[[op]]").unwrap().1.split_once("```").unwrap().0;
    let report =
        Directory::new().write("op.toml", &format!("[[op]]{tables}")).run_json("check op.toml");
    assert_eq!(report["files"][0]["tuples"], 2);
    assert_eq!(report["files"][0]["ops"][0]["formula"], "sigmoid(query + key) * value");
}
