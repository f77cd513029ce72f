use std::io::Cursor;

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;

fn create_archive(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(format!("{name}.npy"), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn encode_i32_vector(numbers: &[i32]) -> Vec<u8> {
    let data: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    encode_npy("<i4", "False", &format!("({},)", numbers.len()), &data)
}

fn encode_i64(number: i64, shape: &str) -> Vec<u8> {
    encode_npy("<i8", "False", shape, &number.to_le_bytes())
}

/// A 2 x 3 matrix whose two entries are 5 and 7.
fn create_sparse_archive(format: &str, ids: [(&str, &[i32]); 2]) -> Vec<u8> {
    let [first, second] = ids.map(|(name, ids)| (name, encode_i32_vector(ids)));
    let format = ("format", encode_npy("|S3", "False", "()", format.as_bytes()));
    create_archive(&[
        format,
        ("shape", encode_i32_vector(&[2, 3])),
        ("data", encode_i32_vector(&[5, 7])),
        first,
        second,
    ])
}

#[test]
fn a_graph_has_stated_or_implied_node_counts() {
    let members = [
        ("src", encode_i32_vector(&[0, 4])),
        ("dst", encode_i32_vector(&[1, 1])),
        ("num_dst", encode_i64(2, "()")),
    ];
    let edges = |shape| Contents::Edges(create_entries(shape, &[0, 4], &[1, 1], None));
    assert_eq!(read_contents(create_archive(&members)), edges([5, 2]));
    assert_eq!(read_contents(create_archive(&members[..2])), edges([5, 5]));
}

#[test]
fn i64_ids_are_not_narrowed() {
    let file = create_archive(&[("src", encode_i64(1, "(1,)")), ("dst", encode_i32_vector(&[0]))]);
    let Contents::Edges(edges) = read_contents(file) else { panic!("not a graph") };
    assert_eq!((edges.rows, edges.columns), (Ids::I64(vec![1]), Ids::I64(vec![0])));
}

#[test]
fn scipy_formats_agree() {
    let expected =
        Contents::Matrix(create_entries([2, 3], &[0, 1], &[1, 2], Some(create_vector(&[5, 7]))));
    assert_eq!(
        read_contents(create_sparse_archive("coo", [("row", &[0, 1]), ("col", &[1, 2])])),
        expected
    );
    assert_eq!(
        read_contents(create_sparse_archive("csr", [("indptr", &[0, 1, 2]), ("indices", &[1, 2])])),
        expected
    );
    assert_eq!(
        read_contents(create_sparse_archive(
            "csc",
            [("indptr", &[0, 0, 1, 2]), ("indices", &[0, 1])]
        )),
        expected
    );
}

#[test]
fn inconsistent_archives_are_rejected() {
    let csr =
        |indptr, indices| create_sparse_archive("csr", [("indptr", indptr), ("indices", indices)]);
    let graph = |src, dst| create_archive(&[("src", src), ("dst", dst)]);
    assert_rejected(csr(&[0, 1, 2], &[1, 3]), ": indices[1] is 3");
    assert_rejected(csr(&[0, i32::MAX, 2], &[1, 2]), ": indptr must be non-decreasing");
    assert_rejected(csr(&[0, 2], &[1, 2]), ": indptr has 2 values");
    assert_rejected(csr(&[0, 1, 1], &[1]), ": data has 2 values for 1 entries");
    assert_rejected(&csr(&[0, 1, 2], &[1, 2])[..100], ": the archive is truncated");
    assert_rejected(graph(encode_i32_vector(&[-1]), encode_i32_vector(&[0])), ": src[0] is -1");
    assert_rejected(
        graph(encode_i32_vector(&[0, 1]), encode_i32_vector(&[0])),
        ": src has 2 ids, but dst has 1",
    );
    assert_rejected(
        graph(encode_i64(0, "(1000000000000,)"), encode_i32_vector(&[0])),
        ": in src: the file is truncated",
    );
    assert_rejected(
        gzip(graph(encode_i32_vector(&[0]), encode_i32_vector(&[0]))),
        ": the archive is compressed twice",
    );
    assert_rejected(create_archive(&[("x", encode_i32_vector(&[0]))]), ": expected a graph");
}

/// The edges 0 to 1 and 2 to 1, with more arrays.
fn create_graph_archive(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    create_archive(
        &[&[("src", encode_i32_vector(&[0, 2])), ("dst", encode_i32_vector(&[1, 1]))], arrays]
            .concat(),
    )
}

#[test]
fn graph_weights_are_found_by_name() {
    let expected =
        Contents::Edges(create_entries([3, 3], &[0, 2], &[1, 1], Some(create_vector(&[5, 7]))));
    for name in ["weight", "Weights", "w", "edge_weight", "data", "cost"] {
        assert_eq!(
            read_contents(create_graph_archive(&[(name, encode_i32_vector(&[5, 7]))])),
            expected,
            "{name}"
        );
    }
    assert_rejected(
        create_graph_archive(&[("weight", encode_i32_vector(&[5]))]),
        ": weight has shape [1], but there are 2 edges",
    );
}

#[test]
fn unread_arrays_are_reported() {
    let arrays = [
        ("edge_attr", encode_i32_vector(&[5, 7])),
        ("time", encode_i32_vector(&[1, 2])),
        ("y", encode_i32_vector(&[1, 2, 3])),
    ];
    let metadata = read_metadata(create_graph_archive(&arrays));
    assert_eq!(metadata.unused, ["edge_attr", "time", "y"]);
    assert_eq!(metadata.weight_candidates, ["edge_attr"]);
    assert!(
        read_metadata(create_sparse_archive("coo", [("row", &[0, 1]), ("col", &[1, 2])]))
            .unused
            .is_empty()
    );
}

#[test]
fn graph_node_count_and_direction_are_read() {
    let file = create_graph_archive(&[
        ("num_nodes", encode_i64(5, "()")),
        ("directed", encode_npy("|b1", "False", "()", &[0])),
    ]);
    let graph = parse_graph(file, None).unwrap();
    assert_eq!((graph.num_src, graph.num_dst, graph.dst), (5, 5, Ids::I32(vec![1, 1, 0, 2])));
}

#[test]
fn coords_are_split_by_axis() {
    let create_coo = |shape: &[i32], coords_shape, coords: &[u8]| {
        let coords = ("coords", encode_npy("|u1", "False", coords_shape, coords));
        let format = ("format", encode_npy("|S3", "False", "()", b"coo"));
        create_archive(&[
            format,
            ("shape", encode_i32_vector(shape)),
            ("data", encode_i32_vector(&[5, 7])),
            coords,
        ])
    };
    let expected =
        Contents::Matrix(create_entries([2, 3], &[0, 1], &[1, 2], Some(create_vector(&[5, 7]))));
    assert_eq!(read_contents(create_coo(&[2, 3], "(2, 2)", &[0, 1, 1, 2])), expected);
    assert_eq!(read_contents(create_coo(&[9], "(1, 2)", &[0, 8])).shape(), [9]);
    assert_rejected(create_coo(&[2, 3, 4], "(3, 2)", &[0, 1, 1, 2, 3, 4]), ": coords[2][1] is 4");
    assert_rejected(create_coo(&[2, 3, 4], "(2, 2)", &[0, 1, 1, 2]), ": coords has shape [2, 2]");
}
