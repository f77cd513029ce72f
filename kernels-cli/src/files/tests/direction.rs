use super::*;

#[track_caller]
fn read_edges(text: &str, is_undirected: Option<bool>) -> Vec<(i64, i64)> {
    let graph = parse_graph(text, is_undirected).unwrap();
    graph.src.iter().zip(graph.dst.iter()).collect()
}

#[test]
fn undirected_declarations_add_reverse_edges() {
    for preamble in [
        "% sym unweighted",
        "%sym positive\n% 2 3 3",
        "# Undirected graph: ../data/com-dblp.ungraph.txt\n# FromNodeId\tToNodeId",
        "# undirected, no self loops",
        "# A small UNDIRECTED graph",
        "# Undirected version of a directed graph",
        "# directed: false",
        "# nodes=4 directed=0",
        "An undirected test graph",
        "Undirected graph",
    ] {
        let text = format!("{preamble}\n2 1\n3 1\n");
        assert_eq!(read_edges(&text, None), [(2, 1), (3, 1), (1, 2), (1, 3)], "{text}");
        assert_eq!(read_edges(&text, Some(false)), [(2, 1), (3, 1)], "{text}");
        assert_eq!(read_contents(gzip(&text)).entry_count(), 2, "{text}");
    }
}

#[test]
fn other_comments_leave_the_graph_directed() {
    for preamble in [
        "% asym unweighted",
        "# Directed graph (each unordered pair of nodes is saved once): CA-GrQc.txt",
        "# Directed graph\n# sampled from an undirected one",
        "# undirected: no",
        "# This graph is not undirected",
        "# written by tools/undirected.py",
    ] {
        let text = format!("{preamble}\n2 1\n");
        assert_eq!(read_edges(&text, None), [(2, 1)], "{text}");
        assert_eq!(read_edges(&text, Some(true)), [(2, 1), (1, 2)], "{text}");
    }
    let contradictory = parse_graph("# directed\n# undirected\n0 1\n", None).unwrap_err();
    assert!(contradictory.contains("pass --directed or --undirected"), "{contradictory}");
}

#[test]
fn only_missing_reverse_edges_are_added() {
    let text = "0 0 1\n0 1 5\n0 1 7\n1 0 7\n2 1 3\n1 2 4\n3 0 9\n";
    let graph = parse_graph(text, Some(true)).unwrap();
    assert_eq!(read_edges(text, Some(true))[7..], [(1, 0), (0, 3)]);
    assert_eq!(graph.weights, Some(create_vector(&[1.0, 5.0, 7.0, 7.0, 3.0, 4.0, 9.0, 5.0, 9.0])));
}

#[test]
fn direction_column_applies_to_each_row() {
    let gephi = "Source,Target,Type\n0,1,Undirected\n1,2,Directed\n";
    assert_eq!(read_edges(gephi, None), [(0, 1), (1, 2), (1, 0)]);
    assert_eq!(
        read_edges("src,dst,undirected\n0,1,false\n1,2,true\n", None),
        [(0, 1), (1, 2), (2, 1)]
    );
}

#[test]
fn bipartite_sides_have_separate_node_counts() {
    let text = "% bip unweighted\n1 1\n2 5\n";
    let graph = parse_graph(text, None).unwrap();
    assert_eq!((graph.num_src, graph.num_dst, graph.src.len()), (3, 6, 2));
    assert!(parse_graph(text, Some(true)).unwrap_err().contains("the file is bipartite"));
}

#[test]
fn matrix_market_symmetry_is_mirrored_once() {
    let create_file = |rest| format!("%%MatrixMarket matrix coordinate pattern {rest}");
    let triangle = create_file("symmetric\n2 2 2\n2 1\n2 2\n");
    assert_eq!(read_edges(&triangle, Some(true)), [(0, 1), (1, 1), (1, 0)]);
    assert_eq!(read_edges(&triangle, Some(false)), [(0, 1), (1, 1)]);
    let both_triangles = create_file("symmetric\n3 3 3\n2 1\n1 2\n3 1\n");
    assert_eq!(read_edges(&both_triangles, None), [(0, 1), (1, 0), (0, 2), (2, 0)]);
    let rectangular = parse_graph(create_file("general\n2 3 1\n1 3\n"), Some(true));
    assert!(rectangular.unwrap_err().contains("3 sources and 2 destinations"));
}
