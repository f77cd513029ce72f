//! Heap allocation by reductions.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

use kernels::reduce::{self, Absent, Matrix, Order, Reduce, Values};
use kernels::{Error, Options, Path, Result, Tensor, View};

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
    /// The number of large allocations that succeed before they start to fail.
    static REMAINING_ALLOCATIONS: Cell<usize> = const { Cell::new(usize::MAX) };
}

fn should_fail(layout: Layout) -> bool {
    layout.size() >= 100_000
        && REMAINING_ALLOCATIONS.replace(REMAINING_ALLOCATIONS.get().saturating_sub(1)) == 0
}

struct CountingAllocator;

// SAFETY: all memory comes from `System` and returns to it with the same layout.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get().wrapping_add(layout.size()));
        // SAFETY: `GlobalAlloc` requires the caller to pass a `layout` of nonzero size.
        if should_fail(layout) { null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get().wrapping_add(layout.size()));
        // SAFETY: `GlobalAlloc` requires the caller to pass a `layout` of nonzero size.
        if should_fail(layout) { null_mut() } else { unsafe { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a live `pointer` that `System` allocated with `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Returns the number of bytes that this thread allocates in `work`.
fn measure_allocated_bytes<T>(work: impl FnOnce() -> Result<T>) -> usize {
    let before = ALLOCATED_BYTES.get();
    work().unwrap();
    ALLOCATED_BYTES.get().wrapping_sub(before)
}

#[test]
fn temporaries_are_much_smaller_than_input() -> Result<()> {
    let (x, bitmap) = (Tensor::<f32>::zeros(&[4000, 3000])?, vec![1; 12_000_000]);
    let matrix = Matrix::bitmap([4000, 3000], Order::ByRow, &bitmap, &*x)?;
    for (path, axis) in
        [None, Some(Path::Generic)].into_iter().flat_map(|path| [(path, 0), (path, 1)])
    {
        let inputs: [reduce::Input<'_, f32>; 2] = [(&x).into(), (&matrix).into()];
        for input in inputs {
            let call = reduce::reduce::<f32, f32>(Reduce::VAR, input).axis(axis);
            let call = call.options(Options { path, simd: None, serial: true });
            assert!(measure_allocated_bytes(|| call.run()) < size_of_val(&*x) / 8);
        }
    }
    Ok(())
}

#[test]
fn prepared_call_does_not_allocate() -> Result<()> {
    let x = Tensor::<u8>::zeros(&[30, 40, 50])?;
    for axes in [&[0][..], &[1], &[0, 2], &[0, 1, 2]] {
        let call = reduce::var(&x).axes(axes).serial();
        let (prepared, mut out) = (call.prepare()?, call.run()?);
        let mut run = || prepared.run_into(&x, &mut out);
        (0..5).try_for_each(|_| run())?;
        assert_eq!(measure_allocated_bytes(run), 0, "{axes:?}");
    }
    Ok(())
}

#[test]
fn allocation_failure_at_any_step_returns_out_of_memory() -> Result<()> {
    const LEN: usize = 120_000;
    let (bitmap, offsets) =
        (Vec::from_iter((0..2 * LEN).map(|index| (index % 3) as u8)), [0, LEN as i64]);
    let columns = Vec::from_iter((0..LEN as i64).map(|index| 5 * index));
    let (values, one) = (vec![1u8; LEN], Values::Iso(1u8));
    let matrices = [
        Matrix::full([2, LEN], Order::ByRow, one)?,
        Matrix::bitmap([2, LEN], Order::ByRow, &bitmap, one)?,
        Matrix::bitmap([2, LEN], Order::ByColumn, &bitmap, one)?,
        Matrix::csr([1, 5 * LEN], &offsets, &columns, &values)?,
    ];
    let broadcast = View::strided(&values, &[2, LEN], &[0, 0], 0)?;
    for input in matrices.iter().map(reduce::Input::from).chain([broadcast.into()]) {
        for (reducer, absent) in [(Reduce::IDXMAX, Absent::Zero), (Reduce::MAX, Absent::Skip)] {
            let call =
                reduce::reduce::<u8, u8>(reducer, input.clone()).axis(0).absent(absent).serial();
            let runs: [&dyn Fn() -> Result<()>; 3] =
                [&|| call.run().map(drop), &|| call.run_sparse().map(drop), &|| {
                    call.run_partial()?.finish().map(drop)
                }];
            for run in runs {
                let results = (0..).map(|allowed_count| {
                    REMAINING_ALLOCATIONS.set(allowed_count);
                    let result = run();
                    REMAINING_ALLOCATIONS.set(usize::MAX);
                    result
                });
                let errors = Vec::from_iter(results.map_while(Result::err).take(20));
                assert!((1..20).contains(&errors.len()), "{errors:?}");
                assert!(errors.iter().all(|error| matches!(error, Error::OutOfMemory { .. })));
            }
        }
    }
    Ok(())
}
