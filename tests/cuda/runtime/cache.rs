//! The compiler and its cache on disk. These need NVRTC, and no GPU.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernels::cuda::{Compiler, Source};
use tempfile::tempdir;

use super::TestKernel;
use crate::harness::ARCHITECTURE;

fn create_source(addend: usize) -> Source {
    TestKernel::new::<f32, f32>(
        Source::new("cached"),
        &format!("out[tid] = in[tid] * 3 + {addend};"),
    )
    .0
}

fn create_compiler(root: &Path) -> Compiler {
    Compiler::new(ARCHITECTURE).unwrap().with_cache(Some(root))
}

fn list_entries(root: &Path) -> Vec<PathBuf> {
    root.join("cuda").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_runs_once_for_each_source_and_architecture() {
    let root = tempdir().unwrap();
    let (default_compiler, older) =
        (create_compiler(root.path()), Compiler::new(80).unwrap().with_cache(Some(root.path())));
    let mut images = Vec::new();
    for (compiler, source) in [
        (&default_compiler, create_source(1)),
        (&default_compiler, create_source(2)),
        (&older, create_source(1)),
    ] {
        let [first, second] = [(); 2].map(|()| compiler.compile(&source).unwrap());
        assert_eq!((first.was_cached, second.was_cached), (false, true));
        assert!(first.image == second.image && !images.contains(&first.image));
        images.push(first.image);
    }
    assert_eq!(list_entries(root.path()).len(), 3);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_replaces_corrupted_cache_entry() {
    let (root, other_root) = (tempdir().unwrap(), tempdir().unwrap());
    create_compiler(other_root.path()).compile(&create_source(2)).unwrap();
    let compiler = create_compiler(root.path());
    let image = compiler.compile(&create_source(1)).unwrap().image;
    let entry = list_entries(root.path()).remove(0);
    let intact = fs::read(&entry).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    let other_entry = fs::read(&list_entries(other_root.path())[0]).unwrap();
    for corrupted in [&[], &intact[..9], &intact[..intact.len() - 1], &flipped, &other_entry] {
        fs::write(&entry, corrupted).unwrap();
        let compiled = compiler.compile(&create_source(1)).unwrap();
        assert!(!compiled.was_cached && compiled.image == image);
        assert!(fs::read(&entry).unwrap() == intact);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_when_cache_is_unwritable() {
    // Permissions do not stop root, so a directory replaces the entry and a file replaces the root.
    let root = tempdir().unwrap();
    let image = create_compiler(root.path()).compile(&create_source(1)).unwrap().image;
    let (entry, file) = (list_entries(root.path()).remove(0), root.path().join("file"));
    fs::remove_file(&entry).and_then(|()| fs::create_dir(&entry)).unwrap();
    fs::write(&file, "").unwrap();
    for blocked in [root.path(), &file] {
        let compiled = create_compiler(blocked).compile(&create_source(1)).unwrap();
        assert!(compiled.image == image && !compiled.was_cached && compiled.cache_error.is_some());
    }
    assert_eq!(list_entries(root.path()), [entry]);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_ignores_cache_writable_by_others() {
    let root = tempdir().unwrap();
    let compile = || create_compiler(root.path()).compile(&create_source(1)).unwrap();
    compile();
    let (directory, entry) = (root.path().join("cuda"), list_entries(root.path()).remove(0));
    let modes = || [&directory, &entry].map(|path| path.metadata().unwrap().mode() & 0o777);
    assert_eq!(modes(), [0o700, 0o600]);

    set_mode(&entry, 0o666);
    assert!(!compile().was_cached);
    assert_eq!(modes(), [0o700, 0o600]);

    set_mode(&directory, 0o777);
    let compiled = compile();
    assert!(!compiled.was_cached && compiled.cache_error.unwrap().contains("not private"));
    set_mode(&directory, 0o700);
    assert!(compile().was_cached);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_shares_a_cache_between_processes() {
    const CHILD: &str = "KERNELS_TEST_CHILD";
    let sources = [1, 2, 3].map(create_source);
    if std::env::var_os(CHILD).is_some() {
        let compiler = Compiler::new(ARCHITECTURE).unwrap();
        for source in sources.iter().cycle().take(30) {
            let compiled = compiler.compile(source).unwrap();
            assert!(compiled.image.starts_with(b"\x7fELF") && compiled.cache_error.is_none());
        }
        return;
    }
    let root = tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "nvrtc_shares_a_cache_between_processes"]).stdout(Stdio::piped());
    command.env(CHILD, "1").env("KERNELS_CACHE", root.path());
    for child in [(); 4].map(|()| command.spawn().unwrap()) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    assert_eq!(list_entries(root.path()).len(), sources.len());
    assert!(
        sources
            .iter()
            .all(|source| create_compiler(root.path()).compile(source).unwrap().was_cached)
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_emits_ptx_without_fma_for_unknown_architecture() {
    let compiler = Compiler::new(9990).unwrap().with_cache(None);
    let ptx = String::from_utf8(compiler.compile(&create_source(1)).unwrap().image).unwrap();
    assert!(ptx.contains("mul.rn.f32") && !ptx.contains("fma") && ptx.ends_with('\0'));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_reports_unsupported_architecture_and_compile_errors() {
    let too_old = Compiler::new(20).unwrap_err().to_string();
    assert!(too_old.contains("cannot compile for architecture 20"), "{too_old}");
    let compiler = Compiler::new(ARCHITECTURE).unwrap().with_cache(None);
    let error =
        compiler.compile(&create_source(1).text("no_such_type x;")).unwrap_err().to_string();
    assert!(error.contains("cannot compile cached") && error.contains("no_such_type"), "{error}");
}
