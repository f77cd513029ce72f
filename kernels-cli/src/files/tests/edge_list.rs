use super::*;

#[test]
fn all_dialects_parse_to_the_same_edges() {
    let expected = Contents::Edges(create_entries([4, 4], &[0, 3, 0], &[1, 2, 1], None));
    for text in [
        "0 1\n3 2\n0 1",
        "# Nodes: 4\n# FromNodeId\tToNodeId\n0\t1\n% note\n3\t\t2\n  0 1\n",
        "\u{feff}node_1,node_2\r\n0,1\r\n\r\n3, 2\r\n,\r\n0,1,\r\n",
        "Report 2024;\n\n\"a\";\"b\"\n\"0\";\"1\"\n3;2\n0;1\n",
        "Target,Source,Type\n1,0,\"a, b\"\n2,3,c\n1,0,\n",
        "node_2,node_1\r1,0\r2,3\r1,0\r",
        ",src,dst\n0,0,1\n1,3,2\n2,0,1\n",
        "# dst src\n1 0\n2 3\n1 0\n",
        "0.0 1.0\n3.000000e+00 2\n0 1\n",
    ] {
        assert_eq!(read_contents(text), expected, "{text}");
        assert_eq!(read_contents(gzip(text)), expected, "{text}");
    }
}

#[test]
fn weights_are_found_by_position_or_name() {
    let expected = Contents::Edges(create_entries(
        [3, 3],
        &[0, 2],
        &[1, 0],
        Some(create_vector(&[1.0, -2.5])),
    ));
    for text in [
        "0 1 1\n2 0 -2.5\n",
        "# source -> target\n0 1 1\n2 0 -2.5\n",
        "from,to,cost\n0,1,1\n2,0,-25e-1\n",
        "weight\tdst\tsrc\tmy notes\n1\t1\t0\tfirst one\n-2.5\t0\t2\t\n",
    ] {
        assert_eq!(read_contents(text), expected, "{text}");
    }
}

#[test]
fn one_large_id_promotes_both_columns_to_i64() {
    let Contents::Edges(edges) = read_contents("0 5000000000\n") else {
        panic!("not an edge list")
    };
    assert_eq!(edges.shape, [5_000_000_001; 2]);
    assert_eq!((edges.rows, edges.columns), (Ids::I64(vec![0]), Ids::I64(vec![5_000_000_000])));
}

#[test]
fn invalid_rows_are_rejected_with_line_numbers() {
    for (text, message) in [
        ("", ": the file holds no data"),
        ("ann,bob\nbob,eve\n", ":1: no edges in or after \"ann,bob\""),
        ("x,1\n0,1\n", ":1: expected numeric node ids, found \"x,1\""),
        ("ann,bob\nbob,eve\n0,1\n", ":2: expected numeric node ids"),
        ("0,1\n#N/A,2\n", ":2: expected a node id"),
        ("0 1\n-1 2\n", ":2: expected a node id (a non-negative integer), found \"-1\""),
        ("0 1\n1.5 2\n", ":2: expected a node id"),
        ("0;1\n1.000;2\n", ":2: the point in node id \"1.000\""),
        ("0 1\n2\n", ":2: expected 2 columns, found 1"),
        ("0 1\n2 3 4\n", ":2: expected 2 columns, found 3"),
        ("0;1;2,5\n", ":1: expected a weight, found \"2,5\""),
        ("0,1,2\n0,1,\n", ":2: expected a weight, found \"\""),
        ("0 1 2 3 4\n", ":1: expected 2 to 4 columns"),
        ("0 1 2 red\n", ":1: expected 2 to 4 columns"),
        ("id,a,b\n0,1,2\n", ":1: cannot tell the source"),
        ("src,dst,cost,length\n0,1,2,3\n", ":1: cannot tell the source"),
    ] {
        assert_rejected(text, message);
    }
}

#[test]
fn chunking_preserves_order_and_line_numbers() {
    let ids: Vec<i32> = (0..1000).collect();
    let text: String = ids.iter().map(|id| format!("{id} {id}\n")).collect();
    assert_eq!(read_contents(&text), Contents::Edges(create_entries([1000; 2], &ids, &ids, None)));
    for (from, to) in [("\n", "\r"), ("\n", "\r\n"), ("0\n", "0 \n\n"), (" ", ",")] {
        assert_eq!(read_contents(text.replace(from, to)), read_contents(&text));
    }
    assert_rejected(format!("{text}1 x\n{text}2 y\n"), ":1001: expected a node id");
}

#[test]
fn oversized_preamble_line_or_header_is_rejected() {
    assert_rejected(gzip("# a long preamble\n".repeat(9000)), ": no edges in the first 1024 bytes");
    assert_rejected(gzip(" ".repeat(99_000)), ": this is no known binary format, and has a line");
    assert_rejected(
        format!("src,dst{}\n0,1\n", ",w".repeat(255)),
        ":1: an edge list has at most 256",
    );
}

#[test]
fn truncated_gzip_is_rejected() {
    let compressed = gzip("0 1\n1 2\n");
    assert_rejected(&compressed[..compressed.len() - 4], ": the file is truncated");
}

#[test]
fn size_line_is_never_an_edge() {
    for text in [
        "3 3 2\n2 1 5.0\n3 1 7.0\n",
        "3 3 2\n2 1\n3 1\n",
        "3 3 2\n2 1 5 1\n3 1 7 1\n",
        "3 3 9\n2 1 5\n3 1 7\n",
        "2 4 1\n2 4 5\n",
        "3,3,2\r\n1,0,5\r\n2,0,7\r\n",
        "2 1\n1.5\n2.5\n",
        "3 2\n0 1\n1 2\n",
        "3 2\n1 2\n2 3\n",
        "3 2\n0 1\n1 0\n1 2\n2 1\n",
        "3 2\n0 1 0.5\n1 2 0.5\n",
    ] {
        for preamble in ["", "% note\n", "% MatrixMarket matrix coordinate real general\n"] {
            let file = format!("{preamble}{text}");
            let message = run_reader(read, gzip(&file)).unwrap_err();
            let line_prefix = format!(":{}: ", preamble.lines().count() + 1);
            assert!(
                message.starts_with(&line_prefix) && message.contains("Matrix Market"),
                "{file}: {message}"
            );
        }
    }
}

#[test]
fn first_edge_is_kept_unless_it_is_a_size_line() {
    for (text, edge_count) in [
        ("2 1\n1 2\n", 2),
        ("3 2\n0 1\n1 4\n", 3),
        ("3 3 2.0\n2 1 5\n3 1 7\n", 3),
        ("src dst weight\n3 3 2\n2 1 5\n3 1 7\n", 3),
        ("% asym unweighted\n3 2\n1 2\n2 3\n", 3),
        ("# 3 3 2\n2 1 5\n3 1 7\n", 2),
    ] {
        assert_eq!(read_contents(text).entry_count(), edge_count, "{text}");
    }
}

#[test]
fn ambiguous_header_is_named_in_the_error() {
    for header in [
        "cost,u,v",
        "a,b,c",
        "cost,u,target",
        "src,cost,v",
        "src,a,b",
        "v,u,weight",
        "time,u,v",
        "src,dst,to",
        "# cost,u,v",
        "# cost u v",
        "cost;u;v",
    ] {
        let names = header.trim_start_matches("# ").replace([' ', ';'], ",");
        let expected =
            format!(":1: cannot tell the source, destination and weight from the header {names:?}");
        assert_rejected(format!("{header}\n5,0,1\n7,1,2\n"), &expected);
    }
    assert_rejected("\"V1\" \"V2\"\n\"1\" 5 6\n", ":2: expected 2 columns, found 3");
}

#[test]
fn unambiguous_header_assigns_columns() {
    let expected =
        Contents::Edges(create_entries([3, 3], &[0, 2], &[1, 0], Some(create_vector(&[5.0, 7.0]))));
    for text in [
        "u,v,cost\n0,1,5\n2,0,7\n",
        "u,v,cost,remarks\n0.0e0,1,5,none\n2,0,7,\n",
        "Road network edges\n0 1 5\n2 0 7\n",
        "weight,u,v\n5,0,1\n7,2,0\n",
        "user,item,rating,timestamp\n0,1,5,99\n2,0,7,98\n",
        "dst_ip,srcIP,Total Cost\n1,0,5\n0,2,7\n",
        "target,u,weight\n1,0,5\n0,2,7\n",
        "Unnamed: 0,src,dst,value\n0,0,1,5\n1,2,0,7\n",
        "a b c\n0 1 5.0\n2 0 7.0\n",
        "# cost src dst\n# exported today\n5 0 1\n7 2 0\n",
        "# columns: dst, src, weight\n1 0 5\n0 2 7\n",
        "# source to target\n0 1 5\n2 0 7\n",
        "# Road distance graph\n0 1 5\n2 0 7\n",
    ] {
        assert_eq!(read_contents(text), expected, "{text}");
    }
}

#[test]
fn unknown_integer_column_is_only_a_weight_candidate() {
    let file = run_reader(read, "src,dst,year,time\n0,1,1999,5\n").unwrap();
    assert_eq!(file.contents, Contents::Edges(create_entries([2, 2], &[0], &[1], None)));
    assert_eq!(file.metadata.unused, ["year", "time"]);
    assert_eq!(file.metadata.weight_candidates, ["year"]);
}

#[test]
fn networkx_attributes_give_weights() {
    let get_edges = |weights| Contents::Edges(create_entries([3, 3], &[0, 2], &[1, 0], weights));
    for text in [
        "0 1 {}\n2 0 {'weight': 2.5}\n",
        "0\t1\t{'weight': 1}\r\n2\t0\t{'note': \"it's; 'weight': 9\", 'weight': 2.5}\r\n",
        "0,1,{'weight': 1, 'a': 2}\n2,0,{'weight': np.float64(2.5), 'b': {'weight': 9, 'c': [1, 2]}}\n",
        "source,target,data\n0,1,{}\n2,0,\"{\"\"weight\"\": 2.5, \"\"a\"\": 1}\"\n",
    ] {
        assert_eq!(read_contents(text), get_edges(Some(create_vector(&[1.0, 2.5]))), "{text}");
    }
    assert_eq!(read_contents("0 1 {}\n2 0 {}\n"), get_edges(None));
    let metadata = read_metadata("0 1 {}\n".repeat(500) + "2 0 {'color': 'red', 'cost': 3}\n");
    assert_eq!(metadata.unused, ["color", "cost"]);
    assert_eq!(metadata.weight_candidates, ["cost"]);
    assert_rejected("0 1 {'weight': None}\n", ":1: expected a number as the weight attribute");
    assert_rejected("0 1 {}\n1 2 {'weight':2\n", ":2: expected attributes");
}

#[test]
fn fourth_column_without_header_is_a_time() {
    let expected = Contents::Edges(create_entries(
        [3, 3],
        &[0, 1],
        &[1, 2],
        Some(create_vector(&[10.0, -2.0])),
    ));
    for text in [
        "0 1 10 100\n1 2 -2 50\n",
        "0,1,10,1407470400\n1,2,-2,1289241911.72836\n",
        "0,1,10.0,3\n1,2,-2.0,1\n",
        "0;1;10;2020-01-31\n1;2;-2;2019-01-31\n",
    ] {
        assert_eq!(read_contents(text), expected, "{text}");
    }
    for text in ["0,1,2,5\n1,2,0,25\n", "0,1,1,234\n", "0 5 6 0.5\n1 7 8 0.25\n"] {
        assert_rejected(text, ":1: columns 3 and 4 could be a weight and a time, or");
    }
}
