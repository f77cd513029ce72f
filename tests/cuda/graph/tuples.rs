//! Seeded test cases against the oracle.

use fastrand::Rng;
use kernels::Options;
use kernels::cuda::Stream;
use kernels::registry::{Field, Key};

use super::test_case::{EdgeList, TestCase};
use super::{check_each, list_valid_tuples};

/// Widths around each vector, thread-group and tile size, and above what one thread group reduces
/// in one pass.
const WIDTHS: [usize; 20] =
    [1, 2, 3, 4, 6, 8, 12, 16, 17, 32, 33, 64, 100, 128, 132, 256, 257, 512, 513, 1100];

/// Empty rows, rows around the batch size, and split rows of about one chunk and of many chunks.
const DEGREES: [usize; 10] = [3, 0, 128, 1, 129, 4, 1100, 5, 256, 0];

fn check(stream: &Stream, key: Key, degrees: &[usize], shapes: [&[usize]; 2], seed: usize) {
    let mut rng = Rng::with_seed(seed as u64);
    let edges = EdgeList::with_degrees(3, degrees, &mut rng);
    TestCase::new(key, edges, shapes, rng.u64(..)).check_on(stream, [Options::default()]);
}

fn is_product(key: &Key) -> bool {
    key.has(Field::Reducer, "prod")
}

on_each_device! {
    fn every_tuple_matches_the_oracle(stream: &Stream) {
        check_each(stream, &list_valid_tuples("index=i32"), 12, |seed, &key| {
            let mut rng = Rng::with_seed(seed as u64);
            let is_dot = key.has(Field::Op, "dot");
            // A product of long dot products overflows f16.
            let width =
                WIDTHS[rng.usize(..if is_dot && is_product(&key) { 2 } else { WIDTHS.len() })];
            let (has_two_operands, heads) =
                (key.to_string().contains(',') && !is_dot, [3, width.min(132)]);
            let shapes: [&[usize]; 2] = match rng.u8(..5) {
                0 if has_two_operands => [&[width], &[]],
                1 if has_two_operands => [&[1], &[width]],
                2 if has_two_operands => [&heads, &[3, 1]],
                0 => [&heads, &heads],
                _ => [&[width], &[width]],
            };
            check(
                stream,
                key,
                if is_product(&key) { &[3, 0, 1, 2] } else { &[9, 0, 4, 3, 17] },
                shapes,
                seed,
            );
        });
    }

    fn hubs_match_the_oracle(stream: &Stream) {
        let mut keys = list_valid_tuples("index=i64 dtype=f64 dtype=bf16");
        keys.retain(|key| !is_product(key));
        check_each(stream, &keys, 4, |seed, &key| {
            check(stream, key, &DEGREES, [[&[1][..], &[3], &[2, 8], &[40]][seed % 4]; 2], seed);
        });
    }

    fn common_calls_match_the_oracle_at_each_width(stream: &Stream) {
        let tuples = [
            "op=mul selectors=src,edge reducer=sum mode=forward mode=grad_both",
            "op=dot selectors=src,dst reducer=none mode=forward",
            "op=copy_lhs selectors=src reducer=max mode=forward",
        ];
        let keys = tuples
            .into_iter()
            .flat_map(|tuple| list_valid_tuples(&format!("{tuple} index=i32 dtype=f32 dtype=f16")));
        let cases: Vec<_> = keys.flat_map(|key| WIDTHS.map(|width| (key, width))).collect();
        check_each(stream, &cases, 8, |seed, &(key, width)| {
            let rhs: &[usize] = if key.has(Field::Op, "dot") { &[width] } else { &[] };
            check(stream, key, &[5, 0, 130, 2], [&[width], rhs], seed);
        });
    }

    fn softmax_attention_and_aggregates_match_the_oracle(stream: &Stream) {
        let ops =
            "op=edge_softmax op=segment_softmax op=gat op=gatv2 op=dot_attention op=aggregate";
        let shapes: [&[usize]; 5] = [&[1], &[8, 8], &[3, 5], &[2, 2, 16], &[1, 520]];
        let keys = list_valid_tuples(&format!("{ops} index=i32"));
        let cases: Vec<_> =
            keys.into_iter().flat_map(|key| shapes.map(|shape| (key, shape))).collect();
        check_each(stream, &cases, 4, |seed, &(key, shape)| {
            check(stream, key, &[3, 0, 1, 260, 9], [shape; 2], seed);
        });
    }

    fn any_broadcast_matches_the_oracle(stream: &Stream) {
        let keys = list_valid_tuples("op=add op=mul op=div op=dot index=i32 dtype=f64");
        check_each(stream, &keys, 8, |seed, &key| {
            let mut rng = Rng::with_seed(seed as u64);
            let len = |rng: &mut Rng| [0, 1, 2, 2, 3, 3, 4, 4, 5, 8, 9][rng.usize(..11)];
            let (mut lhs, mut rhs) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..4) {
                let (len, broadcast_side) = (len(&mut rng), rng.u8(..3));
                lhs.push(if broadcast_side == 0 { 1 } else { len });
                rhs.push(if broadcast_side == 1 { 1 } else { len });
            }
            if key.has(Field::Op, "dot") {
                lhs.push(len(&mut rng));
                rhs.extend(lhs.last());
            }
            check(stream, key, &[3, 0, 1, 2], [&lhs, &rhs], seed);
        });
    }

    fn products_of_hubs_match_the_oracle(stream: &Stream) {
        for key in list_valid_tuples("op=copy_lhs selectors=edge reducer=prod index=i32 dtype=f32")
        {
            let mut rng = Rng::with_seed(0);
            let mut case = TestCase::new(
                key,
                EdgeList::with_degrees(2, &[3000, 1100], &mut rng),
                [&[3]; 2],
                0,
            );
            for value in &mut case.inputs[0].values {
                *value = if rng.u16(..300) == 0 { *value * 2.0 } else { value.signum() };
            }
            case.inputs[0].values[7000] = 0.0;
            case.check_on(stream, [Options::default()]);
        }
    }
}
