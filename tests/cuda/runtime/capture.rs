//! CUDA graph capture, and graphs that outlive a stream. These need a driver: a GPU's, or the mock.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use kernels::cuda::{Grid, Source, Stream, Tensor};
use kernels::graph::{Graph, src};
use kernels::reduce::{self, Matrix, Values, cuda};
use libloading::Library;

use super::TestKernel;
use super::memory::CountingAllocator;
use crate::harness;

/// Other tests run at the same time, so a capture must not restrict their threads.
const THREAD_LOCAL_MODE: u32 = 1;

/// Calls a function of the driver, and asserts that it succeeds.
macro_rules! call_driver {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: each use gives the signature of `cuda.h`, and live handles.
        let status = unsafe {
            let function = DRIVER.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name));
            function.unwrap()($($argument),*)
        };
        assert_eq!(status, 0, stringify!($name));
    }};
}

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the library has already loaded the driver under one of these names.
    unsafe { Library::new("libcuda.so").or_else(|_| Library::new("libcuda.so.1")) }.unwrap()
});

type Handle = *mut c_void;

struct CudaGraph(Handle);

impl CudaGraph {
    fn capture<R>(stream: &Stream, work: impl FnOnce() -> R) -> (Self, R) {
        let (mut context, mut graph, mut executable) = (null_mut(), null_mut(), null_mut());
        call_driver!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => i32));
        call_driver!(cuCtxPushCurrent_v2(context => Handle));
        call_driver!(cuStreamBeginCapture_v2(stream.as_raw() => Handle, THREAD_LOCAL_MODE => u32));
        let result = work();
        call_driver!(cuStreamEndCapture(stream.as_raw() => Handle, &mut graph => *mut Handle));
        call_driver!(
            cuGraphInstantiateWithFlags(&mut executable => *mut Handle, graph => Handle, 0 => u64)
        );
        call_driver!(cuGraphDestroy(graph => Handle));
        (Self(executable), result)
    }

    fn replay(&self, stream: &Stream) {
        call_driver!(cuGraphLaunch(self.0 => Handle, stream.as_raw() => Handle));
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        call_driver!(cuGraphExecDestroy(self.0 => Handle));
    }
}

/// Defines a test named `gpu` for each function, which is given two new streams.
macro_rules! on_driver {
    ($(fn $name:ident($first:ident, $second:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                let ($first, $second) = (&harness::gpu(), &harness::gpu());
                $body
            }
        }
    )*};
}

/// Destination 0 has 300 edges from source 1, which split its row. Destination 1 has one from 0.
fn create_graph() -> Graph<'static> {
    let ids = |first: u32| Vec::from_iter((0..301).map(|edge| first ^ u32::from(edge > 0)));
    Graph::from_edges(&ids(0), &ids(1), 2, 2).unwrap()
}

fn sum_sources(graph: &Graph<'_>, stream: &Stream, x: &Tensor<f32>) -> Tensor<f32> {
    graph.on(stream).sum(src(x)).run().unwrap()
}

fn upload(stream: &Stream, values: &[f32]) -> Tensor<f32> {
    Tensor::upload(stream, values).unwrap()
}

fn count_bytes(stream: &Stream, owner: &Stream) -> (Stream, Arc<AtomicUsize>) {
    let live_bytes = Arc::new(AtomicUsize::new(0));
    let allocator = Arc::new(CountingAllocator(owner.clone(), live_bytes.clone()));
    (stream.clone().with_allocator(allocator), live_bytes)
}

/// A user object's destructor runs on a thread of the driver, some time after the graph's.
fn wait_until_freed(stream: &Stream, live_bytes: &AtomicUsize) {
    for _ in 0..10_000 {
        stream.synchronize().unwrap();
        if live_bytes.load(Relaxed) == 0 {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("{live_bytes:?} bytes are still allocated");
}

on_driver! {
    fn replay_follows_inputs_and_keeps_a_dropped_graph(warm_up, stream) {
        let (counted, live_bytes) = count_bytes(warm_up, warm_up);
        let (graph, mut x) = (create_graph(), upload(warm_up, &[1.0, 2.0]));
        drop(sum_sources(&graph, &counted, &x));
        warm_up.synchronize().unwrap();

        let (captured, out) = CudaGraph::capture(stream, || sum_sources(&{ graph }, stream, &x));
        warm_up.synchronize().unwrap();
        assert!(live_bytes.load(Relaxed) > 0);
        for (input, expected) in [([3.0, 5.0], [1500.0, 3.0]), ([7.0, 1.0], [300.0, 7.0])] {
            x.copy_from(stream, &upload(stream, &input)).unwrap();
            captured.replay(stream);
            assert_eq!(*out.download().unwrap(), expected);
        }
        drop(captured);
        wait_until_freed(stream, &live_bytes);
    }

    fn uploads_during_capture_outlive_their_sources(warm_up, stream) {
        let sum_twice = |stream: &Stream| {
            let matrix = Matrix::csr([1, 2], &[0, 2], &[0, 1], Values::Iso(())).unwrap();
            let x = upload(stream, &Vec::from([1.0, 2.0]));
            let (pattern, sums) = (cuda::Pattern::of(&matrix), sum_sources(&create_graph(), stream, &x));
            reduce::on(stream).sum(cuda::Matrix::new(&pattern, &sums).unwrap()).run().unwrap()
        };
        drop(sum_twice(warm_up));
        let (captured, out) = CudaGraph::capture(stream, || sum_twice(stream));
        stream.synchronize().unwrap();
        captured.replay(stream);
        assert_eq!(*out.download().unwrap(), [601.0]);
    }

    fn graph_first_uploaded_during_capture_works_without_a_replay(warm_up, stream) {
        let (graph, x) = (create_graph(), upload(stream, &[1.0, 2.0]));
        drop(sum_sources(&create_graph(), warm_up, &upload(warm_up, &[0.0; 2])));
        let unused = upload(stream, &[0.0]);
        drop(CudaGraph::capture(stream, || drop((unused, sum_sources(&graph, stream, &x)))));
        assert_eq!(*sum_sources(&graph, stream, &x).download().unwrap(), [600.0, 1.0]);
    }

    fn graph_built_during_capture_follows_its_indices(warm_up, stream) {
        let (mut ids, x) = (Tensor::upload(stream, &[0, 0, 1]).unwrap(), upload(stream, &[1.0, 2.0]));
        let build = |stream| Graph::from_device_edges(stream, ids.view(), ids.view(), 2, 2).unwrap();
        drop(sum_sources(&build(warm_up), warm_up, &x));
        let unsorted = build(warm_up);
        warm_up.synchronize().unwrap();
        let (captured, (graph, out)) = CudaGraph::capture(stream, || {
            let error = unsorted.on(stream).sum(src(&x)).run().unwrap_err().to_string();
            assert!(error.contains("once before the capture"), "{error}");
            let graph = build(stream);
            let out = sum_sources(&graph, stream, &x);
            (graph, out)
        });
        for (indices, expected) in [([0, 0, 1], [2.0, 2.0]), ([1, 0, 1], [1.0, 4.0])] {
            ids.copy_from(stream, &Tensor::upload(stream, &indices).unwrap()).unwrap();
            captured.replay(stream);
            assert_eq!(*out.download().unwrap(), expected);
        }
        let error = graph.on(stream).sum(src(&x)).run().unwrap_err().to_string();
        assert!(error.contains("valid only in captured calls") && graph.edges().is_err(), "{error}");
    }

    fn refused_calls_leave_the_capture_valid(other, stream) {
        let (x, mut y) = (upload(stream, &[1.0]), upload(other, &[2.0]));
        let unloaded = TestKernel::new::<i32, i32>(Source::new("unloaded"), "out[tid] = 1;");
        let (_captured, messages) = CudaGraph::capture(stream, || {
            [
                x.download().map(drop),
                stream.synchronize(),
                stream.time(|| {}).map(drop),
                y.copy_from(other, &x),
                unloaded.run::<i32, i32>(stream, Grid::new(1, 1), &[], 1).map(drop),
            ]
            .map(|result| result.unwrap_err().to_string())
        });
        assert!(messages.iter().all(|message| message.contains("during CUDA graph capture")));
        assert!(messages[4].ends_with("run the same call once before the capture"));
    }

    fn graph_outlives_the_borrowed_streams_that_used_it(owner, stream) {
        let (graph, mut counters) = (create_graph(), Vec::new());
        for _ in 0..2 {
            let external = harness::gpu();
            // SAFETY: `external` outlives `borrowed` and its tensors, and the graph's memory comes
            // from an allocator.
            let borrowed = unsafe { Stream::borrowed(0, external.as_raw()) }.unwrap();
            let (borrowed, live_bytes) = count_bytes(&borrowed, owner);
            let out = sum_sources(&graph, &borrowed, &upload(&borrowed, &[1.0, 2.0]));
            assert_eq!(*out.download().unwrap(), [600.0, 1.0]);
            counters.push(live_bytes);
        }
        let out = sum_sources(&graph, stream, &upload(stream, &[1.0, 2.0]));
        drop(graph);
        assert_eq!(*out.download().unwrap(), [600.0, 1.0]);
        counters.iter().for_each(|live_bytes| wait_until_freed(stream, live_bytes));
    }
}
