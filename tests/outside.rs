//! Builds the library and the binary as a downstream project does. This runs cargo for minutes, so
//! it is opt-in: `cargo test --test outside -- --ignored`. The git step uses the last commit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const INTEGER_SUM: &str = r#"[[kernel]]
family = "graph"
op = "copy_lhs"
index = "i32"
dtype = "i32"
selectors = "src"
reducer = "sum"
"#;

/// Prints an integer sum, where its kernel came from, and how many tuples are registered.
const PROGRAM: &str = r#"
use kernels::Path;
use kernels::graph::{Graph, src};

kernels::specs!("own.toml");

fn main() -> kernels::Result<()> {
    let graph = Graph::from_edges(&[0, 1, 1], &[0, 0, 1], 2, 2)?;
    let sum = graph.sum(src(&[3, 4]));
    let explanation = sum.explain()?;
    let specialization = explanation.specialization.filter(|_| explanation.path == Path::Specialized);
    let package = specialization.map_or("generic", |kernel| kernel.package());
    if explanation.specialization.is_some() {
        assert_eq!(*sum.clone().force(Path::Specialized).run()?, [7, 4]);
        assert!(specialization.is_some() || explanation.reason.contains("opt-level = 2"));
    }
    print!("{:?} {package} {}", &*sum.run()?, kernels::registry::all().len());
    Ok(())
}
"#;

/// A temporary project outside the checkout, whose `specs` directory replaces the shipped specs.
struct Project(tempfile::TempDir);

impl Project {
    fn new(dependency: &str, manifest_suffix: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        let package = "[package]\nname = 'outside'\nedition = '2024'\n[dependencies]\n";
        let features = "default-features = false, features = ['graph', 'integer']";
        project.write(
            "Cargo.toml",
            &format!("{package}kernels = {{ {dependency}, {features} }}\n{manifest_suffix}"),
        );
        project
            .write("Cargo.lock", &fs::read_to_string(Path::new(ROOT).join("Cargo.lock")).unwrap());
        [("src/main.rs", PROGRAM), ("own.toml", ""), ("specs/README", "")]
            .iter()
            .for_each(|(name, text)| project.write(name, text));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Runs `program` and returns its stdout, or its stderr if it fails.
    fn run_command(
        &self,
        program: impl AsRef<std::ffi::OsStr>,
        arguments: &[&str],
    ) -> Result<String, String> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env("KERNELS_SPECS", self.path("specs"));
        command
            .env("CARGO_TARGET_DIR", get_target_directory())
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .env("CARGO_PROFILE_DEV_DEBUG", "0");
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    fn run_cargo(&self, arguments: &[&str]) -> String {
        self.run_command(env!("CARGO"), arguments).unwrap_or_else(|errors| panic!("{errors}"))
    }
}

fn get_target_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside")
}

/// A single test, because the steps share a target directory and would wait for its lock.
#[test]
#[ignore = "runs cargo for some minutes"]
fn downstream_projects_build_and_run() {
    check_spec_edits_add_kernels();
    check_unoptimized_spec_is_not_used();
    check_documented_program_has_the_commands();
    check_git_dependency_and_installed_binary();
    check_packaged_crates();
}

fn check_spec_edits_add_kernels() {
    let project = Project::new(&format!("path = '{ROOT}'"), "");
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] generic 0");
    project.write("specs/new.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] kernels 1");
    // The `f32` feature is off, so only the integer tuple is added.
    project.write(
        "specs/new.toml",
        &INTEGER_SUM.replace("dtype = \"i32\"", "dtype = ['i32', 'i64', 'f32']"),
    );
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] kernels 2");
    project.write("own.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] outside 2");
    assert_eq!(
        project.run_cargo(&["run", "--release", "--config", "profile.release.lto = true"]),
        "[7, 4] outside 2"
    );

    for file in ["own.toml", "specs/new.toml"] {
        project.write(file, &INTEGER_SUM.replace("sum", "summ"));
        let errors = project.run_command(env!("CARGO"), &["build"]).unwrap_err();
        assert!(
            errors.contains("did you mean `sum`?") && errors.contains(&format!("{file}:7:11")),
            "{errors}"
        );
    }
}

/// The library is optimized, and the program that lists the tuple is not.
fn check_unoptimized_spec_is_not_used() {
    let project =
        Project::new(&format!("path = '{ROOT}'"), "[profile.dev.package.'*']\nopt-level = 2");
    project.write("own.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] generic 1");
    project.write("specs/new.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] kernels 1");
    let optimized = ["run", "--config", "profile.dev.package.outside.opt-level = 2"];
    assert_eq!(project.run_cargo(&optimized), "[7, 4] outside 1");
}

fn check_documented_program_has_the_commands() {
    let manual = include_str!("../docs/specs.md");
    let get_block = |start| manual.split_once(start).unwrap().1.split_once("```").unwrap().0;
    let features = "default-features = false, features = ['graph']";
    let dependency = format!("kernels-cli = {{ path = '{ROOT}/kernels-cli', {features} }}");
    let project = Project::new(&format!("path = '{ROOT}'"), &dependency);
    project.write("src/main.rs", get_block("// src/main.rs\n"));
    project.write("mine.toml", &format!("[[op]]{}", get_block("```toml\n[[op]]")));
    let command = "run -- run op=gated selectors=dst,src,src reducer=sum --nodes 9";
    let report = project.run_cargo(&Vec::from_iter(command.split(' ')));
    assert!(report.contains("specialized (mine.toml:6)"), "{report}");
}

fn check_git_dependency_and_installed_binary() {
    let url = format!("file://{ROOT}");
    let commit =
        Command::new("git").args(["-C", ROOT, "rev-parse", "HEAD"]).output().unwrap().stdout;
    let commit = String::from_utf8(commit).unwrap();
    let project = Project::new(&format!("git = '{url}', rev = '{}'", commit.trim()), "");
    project.write("specs/new.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] kernels 1");

    let features = ["--no-default-features", "--features", "graph,integer"];
    project.run_cargo(
        &[
            &[
                "install",
                "--git",
                &url,
                "--rev",
                commit.trim(),
                "kernels-cli",
                "--locked",
                "--debug",
                "--root",
                ".",
            ],
            &features[..],
        ]
        .concat(),
    );
    let arguments = [
        "run",
        "graph",
        "op=copy_lhs",
        "selectors=src",
        "reducer=sum",
        "dtype=i32",
        "--nodes",
        "99",
    ];
    assert!(
        project
            .run_command(project.path("bin/kernels"), &arguments)
            .unwrap()
            .contains("specialized")
    );
}

fn check_packaged_crates() {
    let package_directory = |name: &str| format!("{name}-{}", env!("CARGO_PKG_VERSION"));
    let dependencies = ["kernels-core", "kernels-prebuilt", "kernels-spec", "kernels-macros"];
    let patches =
        dependencies.map(|name| format!("{name} = {{ path = '{}' }}\n", package_directory(name)));
    let project = Project::new(
        &format!("path = '{}'", package_directory("kernels")),
        &format!("[patch.crates-io]\n{}", patches.concat()),
    );
    let manifest = format!("{ROOT}/Cargo.toml");
    project.run_cargo(&[
        "package",
        "--workspace",
        "--no-verify",
        "--allow-dirty",
        "--manifest-path",
        &manifest,
    ]);
    for name in dependencies.into_iter().chain(["kernels"]) {
        let archive =
            get_target_directory().join("package").join(package_directory(name) + ".crate");
        project.run_command("tar", &["xmf", archive.to_str().unwrap()]).unwrap();
    }
    for name in ["kernels", "kernels-prebuilt"] {
        assert!(project.path(&package_directory(name)).join("specs/graph-cpu.toml").exists());
    }
    project.write("specs/new.toml", INTEGER_SUM);
    assert_eq!(project.run_cargo(&["run"]), "[7, 4] kernels 1");
}
