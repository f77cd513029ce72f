use super::*;

#[test]
fn matrix_columns_are_sources_and_rows_are_destinations() {
    let expected = || EdgeList {
        num_src: 3,
        num_dst: 2,
        src: Ids::I32(vec![2, 0]),
        dst: Ids::I32(vec![0, 1]),
        weights: Some(create_vector(&[5.0, 7.0])),
        ..EdgeList::default()
    };
    for rest in [
        "coordinate real general\n2 3 2\n1 3 5\n2 1 7\n",
        "array real general\n2 3\n0\n7\n0\n0\n5\n0\n",
    ] {
        let graph =
            run_reader(|path| read_graph(path, None), format!("%%MatrixMarket matrix {rest}"));
        assert_eq!(graph, Ok(expected()));
    }
}

#[test]
fn an_edge_list_keeps_its_direction() {
    let graph = run_reader(|path| read_graph(path, None), "0 16777215\n").unwrap();
    assert_eq!((graph.src, graph.dst), (Ids::I32(vec![0]), Ids::I32(vec![16_777_215])));
}

#[test]
fn node_count_above_the_limit_is_rejected() {
    let id_error = run_reader(|path| read_graph(path, None), "0 1\n1 16777216\n").unwrap_err();
    assert!(id_error.starts_with(": node id 16777216 "), "{id_error}");
    let text = "%%MatrixMarket matrix coordinate pattern general\n2 4000000000 1\n1 1\n";
    let size_error = run_reader(|path| read_graph(path, None), text).unwrap_err();
    assert!(size_error.starts_with(": the file declares 4000000000 nodes"), "{size_error}");
}

#[test]
fn id_pairs_are_not_parsed_as_an_adjacency_matrix() {
    let message = run_reader(
        |path| read_graph(path, None),
        encode_npy("|i1", "False", "(2, 3)", &[0, 1, 2, 1, 2, 0]),
    );
    assert!(message.unwrap_err().contains("could be pairs of node ids"));
}
