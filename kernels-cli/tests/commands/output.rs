//! `--out`: formats, standard output, and atomic replacement.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::Value;

use crate::{Directory, SUM};

const GRADIENTS: &str = "run op=mul selectors=src,edge reducer=sum mode=grad_both --nodes 9";

impl Directory {
    fn list_files(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn result_on_stdout_moves_the_report_to_stderr() {
    let directory = Directory::new();
    directory.run_text(&format!("run {SUM} --nodes 9 --out expected.npy"));
    let expected = directory.read_bytes("expected.npy");
    symlink("/dev/stdout", directory.0.path().join("link.npy")).unwrap();
    let create_file = || File::create(directory.0.path().join("y.npy")).unwrap();
    for command in ["run", "bench --json"] {
        for out in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "-", "link.npy", "y.npy"] {
            let (command, flag) = command.split_once(' ').unwrap_or((command, ""));
            let arguments =
                format!("{command} {SUM} --nodes 9 --milliseconds 1 --out {out} {flag}");
            let output = directory.command(&arguments).stdout(create_file()).output().unwrap();
            assert!(
                output.status.success() && directory.read_bytes("y.npy") == expected,
                "{arguments}"
            );
            assert!(String::from_utf8_lossy(&output.stderr).contains("tuple"), "{arguments}");
            assert_eq!(serde_json::from_slice::<Value>(&output.stderr).is_ok(), !flag.is_empty());

            let file = create_file();
            let mut merged = directory.command(&arguments);
            assert!(
                merged.stderr(file.try_clone().unwrap()).stdout(file).status().unwrap().success()
            );
            assert!(directory.read_bytes("y.npy") == expected, "{arguments} 2>&1");
            if out != "y.npy" {
                assert!(
                    directory.command(&arguments).output().unwrap().stdout == expected,
                    "{arguments} |"
                );
            }
        }
    }
}

#[test]
fn several_results_need_a_file_name() {
    let directory = Directory::new();
    directory.assert_fails(
        &format!("{GRADIENTS} --out -"),
        1,
        "the results are grad_lhs, grad_rhs",
    );
    directory.run_text(&format!("{GRADIENTS} --out /dev/null"));
    assert!(directory.list_files().is_empty());
}

#[test]
fn extension_of_another_format_is_rejected() {
    let directory = Directory::new();
    for name in ["y.csv", "y.TXT", "y.npz", "y.mtx", "y.npy.gz", "y.h5", "y.safetensors"] {
        directory.assert_fails(&format!("run {SUM} --nodes 9 --out {name}"), 2, "NumPy's .npy");
    }
    let accepted = ["tmp.k3Jd9aQx2b", "y", "y.NPY", "y.npy.tmp"];
    for name in accepted {
        directory.run_text(&format!("run {SUM} --nodes 9 --out {name}"));
    }
    assert_eq!(directory.list_files(), accepted);
}

#[test]
fn replacement_keeps_symlinks_and_default_permissions() {
    let directory = Directory::new();
    let [plain, target, link] =
        ["plain", "target.npy", "link.npy"].map(|name| directory.0.path().join(name));
    fs::write(&plain, "").unwrap();
    symlink("target.npy", &link).unwrap();
    for node_count in [2, 3] {
        directory.run_text(&format!("run {SUM} --nodes {node_count} --width 1 --out link.npy"));
        assert_eq!(directory.read_npy::<f32>("target.npy").len(), node_count);
    }
    assert!(link.is_symlink());
    assert_eq!(target.metadata().unwrap().permissions(), plain.metadata().unwrap().permissions());
}

#[test]
fn failed_write_replaces_no_file() {
    let directory = Directory::new();
    directory.write("d.grad_lhs.npy", "old");
    symlink("missing/file", directory.0.path().join("d.grad_rhs.npy")).unwrap();
    directory.assert_fails(&format!("{GRADIENTS} --out d.npy"), 1, "cannot write d.grad_rhs.npy");
    assert_eq!(directory.read_bytes("d.grad_lhs.npy"), b"old");
    assert_eq!(directory.list_files(), ["d.grad_lhs.npy", "d.grad_rhs.npy"]);
}

#[test]
fn signal_during_write_leaves_no_temporary_file() {
    const RESULT_BYTES: usize = 4 * 1000 * 16_000;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let directory = Directory::new();
        directory.write("y.npy", "old").write("edges.txt", "% bip\n0 999\n");
        let mut command =
            directory.command(&format!("run {SUM} --graph edges.txt --width 16000 --out y.npy"));
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            if directory.list_files().len() > 2 {
                // SAFETY: `kill` accesses no memory, and the unreaped child still owns its pid.
                unsafe { libc::kill(child.id() as i32, signal) };
                break;
            }
        }
        // The process may finish before the signal arrives.
        let status = child.wait().unwrap();
        assert!(status.success() || status.signal() == Some(signal), "{status}");
        assert_eq!(directory.list_files(), ["edges.txt", "y.npy"]);
        let bytes = directory.read_bytes("y.npy");
        assert!(bytes == b"old" || bytes.len() > RESULT_BYTES);
    }
}
