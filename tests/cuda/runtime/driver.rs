//! Tests the library's driver bindings against the mock driver.

use std::env;
use std::path::Path;
use std::process::Command;

/// Runs the runtime's GPU tests in a child process, so that none is reported as passing on a GPU.
#[test]
#[ignore = "needs the mock driver"]
fn runtime_tests_pass_on_mock_driver() {
    let library_directory = env::var_os("KERNELS_MOCK_DRIVER").expect("KERNELS_MOCK_DRIVER is set");
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "runtime::", "--skip", "nvrtc", "--skip", "mock_driver"]);
    command.env("LD_LIBRARY_PATH", library_directory).env("KERNELS_CACHE", cache.path());
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("::gpu ... ok"), "{report}");
    assert!(cache.path().join("cuda").read_dir().unwrap().next().is_some());
}

/// The mock's driver is CUDA 12, and `KERNELS_NVRTC` is the directory of an NVRTC 13.
#[test]
#[ignore = "needs NVRTC and the mock driver"]
fn mock_driver_gets_a_compiler_of_its_own_version() {
    const EXPECTED: &str = "KERNELS_EXPECTED_VERSION";
    if let Ok(expected) = env::var(EXPECTED) {
        let version = kernels::cuda::Compiler::new(90).map(|compiler| compiler.version());
        return assert!(format!("{version:?}").contains(&expected), "{version:?}");
    }
    let mock = Path::new(&env::var_os("KERNELS_MOCK_DRIVER").unwrap()).join("libcuda.so");
    let (directory, newer) = (tempfile::tempdir().unwrap(), env::var_os("KERNELS_NVRTC").unwrap());
    let search_path = env::join_paths([directory.path(), Path::new(&newer)]).unwrap();
    for (name, expected) in
        [("libcuda.so", "the driver supports only CUDA 12"), ("libnvrtc.so.12", "Ok((12, 999))")]
    {
        std::os::unix::fs::symlink(&mock, directory.path().join(name)).unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "mock_driver_gets_a_compiler"]).env(EXPECTED, expected);
        let output = command.env("LD_LIBRARY_PATH", &search_path).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
    }
}
