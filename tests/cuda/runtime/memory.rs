//! Tensors, views, streams and allocators.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernels::cuda::{Allocation, Allocator, Buffer, Grid, Source, Stream, Tensor, View, ViewMut};
use kernels::{Error, Result};

use super::TestKernel;
use crate::emulator::{Event, record_events};
use crate::harness::emulator;

/// Allocates from the stream and counts the live bytes.
pub struct CountingAllocator(pub Stream, pub Arc<AtomicUsize>);

struct CountedAllocation(Buffer, Arc<AtomicUsize>);

// SAFETY: each allocation is a `Buffer` of the wrapped stream, which `CountedAllocation` keeps
// alive.
unsafe impl Allocator for CountingAllocator {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        self.1.fetch_add(bytes, Relaxed);
        Ok(Box::new(CountedAllocation(self.0.allocate(bytes)?, self.1.clone())))
    }
}

impl Allocation for CountedAllocation {
    fn address(&self) -> u64 {
        self.0.address()
    }
}

impl Drop for CountedAllocation {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.bytes(), Relaxed);
    }
}

fn create_doubling_kernel() -> TestKernel {
    TestKernel::new::<i32, i32>(Source::new("doubling"), "out[tid] = 2 * in[tid];")
}

on_each_device! {
    fn upload_and_download_round_trip(stream: &Stream) {
        let matrix = kernels::View::new(&[1, 2, 3, 4, 5, 6], &[2, 3]).unwrap();
        let uploaded = Tensor::upload(stream, matrix.transposed()).unwrap();
        assert_eq!(uploaded.shape(), [3, 2]);
        assert_eq!(*uploaded.download().unwrap(), [1, 4, 2, 5, 3, 6]);
        assert_eq!(*Tensor::<f64>::zeros(stream, &[3]).unwrap().download().unwrap(), [0.0; 3]);
        let empty = Tensor::upload(stream, &[0u8; 0]).unwrap().reshape(&[4, 0]).unwrap();
        assert_eq!(empty.download().unwrap().shape(), [4, 0]);
    }

    fn tensor_is_usable_across_streams(stream: &Stream) {
        let (other, values) = (Stream::on(stream.device()).unwrap(), Vec::from_iter(0..1 << 18));
        let mut copy = Tensor::<i32>::zeros(stream, &[values.len()]).unwrap();
        copy.copy_from(&other, &Tensor::upload(stream, &values).unwrap()).unwrap();
        drop(other);
        assert!(*copy.download().unwrap() == values);
    }

    fn too_large_allocation_returns_out_of_memory(stream: &Stream) {
        for shape in [vec![1 << 45], vec![1 << 62], vec![usize::MAX, 2]] {
            let error = Tensor::<f32>::zeros(stream, &shape).unwrap_err();
            assert_eq!(error, Error::OutOfMemory { shape });
        }
        assert_eq!(
            create_doubling_kernel().run::<i32, i32>(stream, Grid::new(1, 1), &[4], 1).unwrap(),
            [8]
        );
    }

    fn stream_uses_custom_allocator(stream: &Stream) {
        let live_bytes = Arc::new(AtomicUsize::new(0));
        let stream = stream
            .clone()
            .with_allocator(Arc::new(CountingAllocator(stream.clone(), live_bytes.clone())));
        let tensor = Tensor::upload(&stream, &[1i16, 2, 3]).unwrap();
        assert_eq!((live_bytes.load(Relaxed), &*tensor.download().unwrap()), (6, &[1, 2, 3][..]));
        drop(tensor);
        assert_eq!(live_bytes.load(Relaxed), 0);
    }

    fn time_measures_queued_work(stream: &Stream) {
        let time = stream.time(|| drop(Tensor::<u8>::zeros(stream, &[1 << 20]).unwrap())).unwrap();
        assert!(!time.is_zero());
    }
}

#[test]
fn streams_are_ordered_only_where_they_share_a_tensor() {
    let (owner, other) = (emulator(0), emulator(0));
    let follow_event = |stream: &Stream, earlier: &Stream| Event::Follow {
        stream: stream.as_raw() as usize,
        earlier: earlier.as_raw() as usize,
    };
    let zeros = |stream| Tensor::<f32>::zeros(stream, &[4]).unwrap();
    let (mut shared, mut local, mut remote) = (zeros(&owner), zeros(&owner), zeros(&other));

    assert_eq!(record_events(|| local.copy_from(&owner, &shared).unwrap()), []);
    assert_eq!(
        record_events(|| remote.copy_from(&other, &shared).unwrap()),
        [follow_event(&other, &owner)]
    );
    assert_eq!(record_events(|| remote.copy_from(&other, &shared).unwrap()), []);
    // A write waits for readers, the next read waits for the write, and freeing waits for all of
    // them.
    assert_eq!(
        record_events(|| shared.copy_from(&owner, &local).unwrap()),
        [follow_event(&owner, &other)]
    );
    assert_eq!(
        record_events(|| remote.copy_from(&other, &shared).unwrap()),
        [follow_event(&other, &owner)]
    );
    assert_eq!(record_events(|| drop(shared)), [follow_event(&owner, &other)]);
}

#[test]
fn kernel_is_loaded_once_and_launch_does_not_synchronize() {
    let stream = emulator(1);
    let tensor = Tensor::upload(&stream, &[3]).unwrap();
    // SAFETY: each launch that runs has one thread, which accesses only the tensor's one element.
    let launch =
        |grid| unsafe { stream.launch(&create_doubling_kernel(), grid, &[tensor.address(); 2]) };
    assert_eq!(record_events(|| launch(Grid::new(0, 1)).unwrap()), []);
    assert_eq!(record_events(|| launch(Grid::new(1, 1)).unwrap()), [Event::Load, Event::Launch]);
    assert_eq!(record_events(|| launch(Grid::new(1, 1)).unwrap()), [Event::Launch]);
    assert_eq!(*tensor.download().unwrap(), [12]);
    std::assert_matches!(launch(Grid::new(1 << 32, 1)), Err(Error::Limit { .. }));
}

#[test]
fn copy_rejects_mixed_devices() {
    let mut local = Tensor::<f32>::zeros(&emulator(0), &[2]).unwrap();
    let remote = Tensor::zeros(&emulator(1), &[2]).unwrap();
    let error = local.copy_from(&emulator(0), &remote).unwrap_err();
    assert_eq!(error.to_string(), "other: expected an array on cuda:0, found one on cuda:1");
}

#[test]
fn view_constructors_validate_layout() {
    let mut tensor = Tensor::<f32>::zeros(&emulator(0), &[2, 3]).unwrap();
    assert_eq!(tensor.strided(&[2, 3], &[-3, 1], 3).unwrap().transposed().shape(), [3, 2]);
    assert!(tensor.strided(&[2, 3], &[3, 1], 1).is_err());
    assert!(tensor.strided_mut(&[2, 3], &[0, 1], 0).is_err());
    let (device, address) = (tensor.device(), tensor.address());
    // SAFETY: the views are only constructed, so no address is dereferenced.
    unsafe {
        assert!(View::<f32>::from_address(device, address, &[2, 3], &[0, 1]).is_ok());
        assert!(View::<f32>::from_address(device, 0, &[0], &[1]).is_ok());
        assert!(View::<f32>::from_address(device, address + 2, &[2], &[1]).is_err());
        assert!(View::<f32>::from_address(device, address, &[2], &[]).is_err());
        assert!(ViewMut::<f32>::from_address(device, address, &[2, 3], &[0, 1]).is_err());
    }
    assert!(tensor.reshape(&[7]).is_err());
}

#[test]
fn missing_gpu_error_reports_cause() {
    let message = Stream::new(1 << 20).unwrap_err().to_string();
    let causes =
        ["driver (libcuda) was not found", "finding a GPU failed", "there is no GPU 1048576"];
    assert!(causes.iter().any(|cause| message.contains(cause)), "{message}");
}
