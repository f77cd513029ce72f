//! Dispatch to a spec whose crate is not optimized. `tests/outside.rs` builds such a crate with cargo.

use kernels::graph::kernel::{self, Kernel, Mode, dtype, op};
use kernels::graph::{Graph, dst, src};
use kernels::registry::{self, Entry, Field, Key, SpecFile};
use kernels::{DType, Path, Result};
use kernels_spec::{Device, Family, IndexType, Name, Selector, Selectors};

static KERNEL: Kernel = kernel::sum::<op::CopyLhs, dtype::U16>(Mode::Forward);

/// The key of the sum of u16 features, which no shipped spec lists.
const fn get_key_bits(selector: Selector) -> u128 {
    Key::new(Family::Graph)
        .with(Field::Device, Device::Cpu.code())
        .with(Field::Op, Name::new("copy_lhs").code)
        .with(Field::Index, IndexType::I32.code())
        .with(Field::Dtype, DType::U16.code())
        .with(Field::Selectors, Selectors::new(selector, None).code())
        .with(Field::Reducer, Name::new("sum").code)
        .with(Field::Mode, Mode::Forward.code())
        .bits()
}

registry::submit!(SpecFile {
    package: "unoptimized",
    file: "own.toml",
    shipped: false,
    opt_level: 0,
    entries: &[Entry {
        kernel: &KERNEL,
        line: 1,
        keys: &[get_key_bits(Selector::Src), get_key_bits(Selector::Dst)]
    }],
});

registry::submit!(SpecFile {
    package: "kernels",
    file: "shipped.toml",
    shipped: true,
    opt_level: registry::get_opt_level!(),
    entries: &[Entry { kernel: &KERNEL, line: 1, keys: &[get_key_bits(Selector::Dst)] }],
});

#[test]
fn unoptimized_specialization_runs_only_if_forced() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    let call = graph.sum(src(&[3u16, 4]));
    for explanation in [call.explain()?, registry::explain(call.explain()?.key)] {
        assert_eq!(explanation.path, Path::Generic);
        assert!(explanation.reason.contains("set `opt-level = 2`"), "{explanation}");
    }
    let forced = call.force(Path::Specialized);
    assert_eq!(forced.explain()?.path, Path::Specialized);
    assert_eq!(*forced.run()?, [7]);
    Ok(())
}

#[test]
fn unoptimized_specialization_does_not_displace_a_shipped_one() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    let explanation = graph.sum(dst(&[3u16])).explain()?;
    assert_eq!(explanation.path, Path::Specialized);
    assert_eq!(explanation.specialization.map(|listed| listed.file()), Some("shipped.toml"));
    Ok(())
}
