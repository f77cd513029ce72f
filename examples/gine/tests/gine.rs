use kernels::graph::{Graph, Mode};
use kernels::{Path, Result, View, registry};

#[test]
fn custom_op_runs_forward_and_backward_on_both_paths() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1, 1], &[1, 1, 0], 2, 2)?;
    let nodes = View::new(&[1.0, -1.0, 2.0, 5.0], &[2, 2])?;
    let edges = View::new(&[0.5, 0.5, -3.0, 1.0, 1.0, -9.0], &[3, 2])?;
    let call = gine::aggregate(&graph, nodes, edges);
    let grad_out = View::new(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
    assert_eq!(call.explain()?.path, Path::Specialized);
    assert_eq!(call.clone().backward(&grad_out).explain(Mode::GradBoth)?.path, Path::Specialized);

    for call in [Path::Specialized, Path::Generic].map(|path| call.clone().force(path)) {
        assert_eq!(*call.run()?, [3.0, 0.0, 1.5, 6.0]);
        let (grad_nodes, grad_edges) = call.backward(&grad_out).both()?;
        assert_eq!(*grad_nodes, [3.0, 0.0, 1.0, 4.0]);
        assert_eq!(*grad_edges, [3.0, 0.0, 0.0, 4.0, 1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn spec_op_runs_forward_and_backward_on_both_paths() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1, 1], &[1, 1, 0], 2, 2)?;
    // Every gate is sigmoid(0) = 1/2, whose derivative is 1/4.
    let operands = [&[1.0, 1.0], &[-1.0, -1.0], &[4.0, 8.0]].map(View::from);
    let call = gine::aggregate_gated(&graph, operands);
    assert_eq!(call.explain()?.path, Path::Specialized);

    for call in [Path::Specialized, Path::Generic].map(|path| call.clone().force(path)) {
        assert_eq!(*call.run()?, [4.0, 6.0]);
        let gradients = call.backward(&[1.0, 2.0]).all()?;
        let gradients = Vec::from_iter(gradients.iter().map(|gradient| &**gradient));
        assert_eq!(gradients, [[2.0, 6.0], [2.0, 6.0], [1.0, 1.5]]);
    }
    Ok(())
}

#[test]
fn crate_spec_is_registered() {
    assert_eq!(
        registry::all().iter().filter(|specialization| specialization.package() == "gine").count(),
        11
    );
}

#[test]
fn dispatch_misses_are_recorded() -> Result<()> {
    use kernels::graph::{Message, edge, src};

    let graph = Graph::from_edges(&[0], &[0], 1, 1)?;
    let unlisted = graph.max(Message::new(gine::ReluAdd, src(&[1.0f32]), edge(&[2.0])));
    unlisted.run()?;
    registry::start_recording();
    (0..3).try_for_each(|_| unlisted.run().map(drop))?;
    graph.sum(src(&[1i64])).run()?;
    let record = registry::take_record();
    assert_eq!(
        record.iter().map(|miss| (miss.key, miss.calls)).collect::<Vec<_>>(),
        [(unlisted.explain()?.key, 3)]
    );
    unlisted.run()?;
    assert!(registry::take_record().is_empty());
    Ok(())
}
