//! Results do not depend on the floating-point mode of the calling thread or of the workers.

#![cfg(all(feature = "all-families", any(target_arch = "x86_64", target_arch = "aarch64")))]

use std::arch::asm;
use std::hint::black_box;

use kernels::graph::{Graph, edge, src};
use kernels::{Result, Tensor, View, ViewMut, elementwise, reduce, shape};
use rayon::ThreadPoolBuilder;

/// As `torch.set_flush_denormal(True)` does, for the rest of this thread's life.
fn enable_flush_to_zero() {
    // SAFETY: only the treatment of subnormals changes, on threads that this test owns.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32),
            _ => asm!("msr fpcr, {}", in(reg) 1u64 << 24),
        }
    }
}

/// The bits of subnormal results from each family, on inputs large enough for several tasks.
fn compute_subnormal_results() -> Result<Vec<Vec<u32>>> {
    const LEN: usize = 1 << 20;
    let (ids, small) = (Vec::from_iter(0..LEN), vec![1e-20f32; LEN]);
    let products =
        Graph::from_edges(&ids, &ids, LEN, LEN)?.sum(src(&small) * edge(&small)).run()?;
    let sums = reduce::sum(View::new(&products, &[LEN / 4, 4])?).axis(1).run()?;
    let operands = [elementwise::plain(&products), elementwise::plain(&products)];
    let doubled = elementwise::apply(elementwise::Mode::QADD, operands).run::<f32>()?;
    let mut narrowed = Tensor::<f32>::zeros(&[LEN])?;
    shape::copy(&vec![1e-40f64; LEN], ViewMut::new(&mut narrowed, &[LEN])?)?;
    let to_bits = |values: Tensor<f32>| values.iter().map(|value| value.to_bits()).collect();
    Ok([products, sums, doubled, narrowed].map(to_bits).into())
}

#[test]
fn flush_to_zero_changes_no_result_and_stays_set() -> Result<()> {
    let expected = compute_subnormal_results()?;
    assert!(expected.iter().flatten().all(|&bits| f32::from_bits(bits).is_subnormal()));
    for thread_count in [1, 3] {
        let pool = ThreadPoolBuilder::new().num_threads(thread_count);
        let pool = pool.start_handler(|_| enable_flush_to_zero()).build().unwrap();
        assert!(pool.install(compute_subnormal_results)? == expected);
        let products = pool.broadcast(|_| (black_box(1e-20f32) * black_box(1e-20)).to_bits());
        assert_eq!(products, vec![0; thread_count]);
    }
    Ok(())
}
