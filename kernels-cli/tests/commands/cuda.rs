//! `device=cuda`. The ignored tests need NVRTC, a GPU, or the mock driver that `.ci/cuda` builds.

use std::ffi::OsString;

use serde_json::Value;

use super::{Directory, SUM};

/// A small call of each family.
fn list_calls() -> Vec<&'static str> {
    let graph = "graph op=mul selectors=src,edge reducer=sum --graph edges.txt --width 8";
    let reduce = "reduce reducer=sum --shape 40,30 --axis 0";
    let elementwise = "elementwise op=QADD dtype=qint8 --shape 300";
    [
        (true, graph),
        (cfg!(feature = "reduce"), reduce),
        (cfg!(feature = "elementwise"), elementwise),
    ]
    .into_iter()
    .filter_map(|(is_built, call)| is_built.then_some(call))
    .collect()
}

fn create_graph_directory() -> Directory {
    let directory = Directory::new();
    directory.write("edges.txt", "0 1\n2 1\n1 0\n3 3\n0 1\n");
    directory
}

/// Runs with a private kernel cache, and with `libraries` as `LD_LIBRARY_PATH`.
#[track_caller]
fn run_json_with_libraries(
    directory: &Directory,
    libraries: Option<&OsString>,
    arguments: &str,
) -> Value {
    let mut command = directory.command(&format!("{arguments} --json"));
    command.env("KERNELS_CACHE", "cache").envs(libraries.map(|path| ("LD_LIBRARY_PATH", path)));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn missing_gpu_or_driver_is_reported() {
    let directory = create_graph_directory();
    for call in list_calls() {
        let mut command = directory.command(&format!("run {call} device=cuda"));
        let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        let causes = ["driver (libcuda) was not found", "finding a GPU failed"];
        assert!(causes.iter().any(|cause| message.contains(cause)), "{call}: {message}");
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn expand_shows_the_cuda_source() {
    let (directory, fields) =
        (Directory::new(), "op=div selectors=src,edge reducer=sum device=cuda");
    let (text, json) = (
        directory.run_text(&format!("expand {fields}")),
        directory.run_json(&format!("expand {fields}")),
    );
    let formula = "x3 = div(x1, x2);\n    return x3;";
    assert!(text.contains("::kernels::cuda::Kernel") && text.contains(formula), "{text}");
    let first = json["kernels"][0]["source"].as_str().unwrap();
    assert!(first.starts_with("namespace kernels") && first.contains("KERNEL("));
    directory.assert_fails("warm device=cpu", 1, "only CUDA kernels");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_warms_the_cache_once() {
    let (directory, warm) =
        (Directory::new(), format!("warm {SUM} dtype=f32 index=i32 mode=forward"));
    let [first, second] = [(); 2]
        .map(|()| run_json_with_libraries(&directory, None, &format!("{warm} --architecture 80")));
    assert!(first["tuples"] == 1 && first["cached"] == 0 && first["compiled"] != 0, "{first}");
    assert!(second["cached"] == first["compiled"] && second["compiled"] == 0, "{second}");
    assert_eq!(
        directory.0.path().join("cache/cuda").read_dir().unwrap().count(),
        first["compiled"]
    );
}

fn assert_calls_match_cpu(libraries: Option<&OsString>) {
    let directory = create_graph_directory();
    for call in list_calls() {
        directory.run_text(&format!("run {call} --out cpu.npy"));
        let report = run_json_with_libraries(
            &directory,
            libraries,
            &format!("run {call} device=cuda --out gpu.npy"),
        );
        assert!(report["tuple"]["device"] == "cuda" && report["gpu"].is_string(), "{report}");
        if call.starts_with("elementwise") {
            assert_eq!(directory.read_npy::<i8>("gpu.npy"), directory.read_npy::<i8>("cpu.npy"));
        } else {
            let [cpu, gpu] = ["cpu.npy", "gpu.npy"].map(|name| directory.read_npy::<f32>(name));
            let is_close =
                cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() <= 1e-5 * a.abs().max(1.0));
            assert!(cpu.len() == gpu.len() && is_close, "{call}: {gpu:?}, not {cpu:?}");
        }

        let timed = run_json_with_libraries(
            &directory,
            libraries,
            &format!("bench {call} device=cuda --milliseconds 1"),
        );
        for measurement in [timed["path"].as_str().unwrap(), "ceiling"] {
            assert!(timed[measurement]["seconds"].as_f64().unwrap() > 0.0, "{timed}");
        }
    }
}

#[test]
#[ignore = "needs the mock driver"]
fn calls_match_the_cpu_on_the_mock_driver() {
    assert_calls_match_cpu(Some(
        &std::env::var_os("KERNELS_MOCK_DRIVER").expect("KERNELS_MOCK_DRIVER must be set"),
    ));
}

#[test]
#[ignore = "needs a GPU"]
fn calls_match_the_cpu_on_a_gpu() {
    assert_calls_match_cpu(None);
}
