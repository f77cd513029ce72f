//! Every tuple, whether a spec lists it or not.

use fastrand::Rng;
use kernels::DType;
use kernels::elementwise::{Mode, Operation};
use kernels::registry::{self, Field, Key};
use kernels_spec::expression::NamedExpression;
use kernels_spec::{Family, SymbolTable};

use crate::array::{Array, ArrayType};
use crate::check::{Case, F32_DTYPES, generate_type, list_dtypes, list_tuples};
use crate::oracle;

/// The name, operation, first dtype and output dtype of each tuple of a mode or of a spec's op.
fn list_named_tuples() -> Vec<(&'static str, Operation<'static>, DType, DType)> {
    let modes =
        list_tuples().into_iter().map(|(mode, dtype, out)| (mode.name(), mode.into(), dtype, out));
    let mut tuples = Vec::from_iter(modes);
    let mut ops = Vec::from_iter(NamedExpression::all());
    ops.retain(|op| op.expression.is_elementwise() && op.expression.operand_count() <= 6);
    ops.dedup_by_key(|op| op.definition.name);
    for op in ops {
        for &dtype in F32_DTYPES {
            let outs = F32_DTYPES.iter();
            tuples
                .extend(outs.map(|&out| (op.definition.name, (&op.expression).into(), dtype, out)));
        }
    }
    tuples
}

#[test]
fn every_tuple_matches_the_oracle() {
    let (mut rng, mut specialized_count) = (Rng::with_seed(1), 0);
    for (name, operation, dtype, out) in list_named_tuples() {
        let key: Key = format!("elementwise op={name} dtype={dtype} out={out}").parse().unwrap();
        // Lengths below, at and above the vector width, and above the generic path's block size.
        for len in [rng.usize(1..16), 64, rng.usize(65..200), rng.usize(513..600)] {
            let mut case = Case::random(operation.clone(), dtype, out, &[&[len]], &mut rng);
            let array_types =
                case.inputs.iter_mut().map(|input| &mut input.array_type).chain([&mut case.out]);
            array_types
                .filter(|array_type| array_type.dtype == DType::QInt32 && len != 64)
                .for_each(|array_type| array_type.zero_points = vec![0]);
            let is_specialized = case.check();
            // An op also takes the specializations of other ops that have its form.
            let is_shared = is_specialized && matches!(operation, Operation::Expression(_));
            let has_result_limits = case.clamp.is_some() && out == DType::Bool;
            assert!(
                len == 64
                    || has_result_limits
                    || is_shared
                    || is_specialized == registry::lookup(key).is_some(),
                "{key}"
            );
        }
        specialized_count += usize::from(registry::lookup(key).is_some());
    }
    let is_listed = |&(mode, dtype, out): &(Mode, DType, DType)| {
        registry::lookup(format!("elementwise op={mode} dtype={dtype} out={out}").parse().unwrap())
            .is_some()
    };
    specialized_count += crate::casts::list_tuples().into_iter().filter(is_listed).count();
    let listed = registry::all()
        .into_iter()
        .map(|specialization| specialization.key())
        .filter(|key| !key.is_cuda());
    let listed = listed.map(|key| key.code(Field::Family));
    assert_eq!(
        specialized_count,
        listed.filter(|&family| family == Family::Elementwise.code()).count()
    );
}

#[test]
fn spec_and_library_mode_names_match() {
    let built_in = SymbolTable::default();
    let mut names: Vec<_> =
        built_in.values(Some(Family::Elementwise), Field::Op).iter().map(|value| value.0).collect();
    assert_eq!(
        names.len(),
        64 + ["CONVERT", "QGELU", "QSILU", "QLEAKY_RELU", "QH_SIGMOID", "QSQRT", "QRSQRT"].len()
    );
    names.extend(["squared_gap", "plain_exp", "unreliable"]);
    names.sort_unstable();
    assert_eq!(names, Vec::from_iter(Mode::all().into_iter().map(Mode::name)));
}

/// Every quantized value of a dtype, along `axis` of a 2-D array.
pub fn enumerate_values(array_type: ArrayType, axis: usize) -> Array {
    let (low, high) = oracle::get_value_range(array_type.dtype);
    let values: Vec<f64> = (low as i32..=high as i32).map(f64::from).collect();
    let shape = if axis == 0 { vec![values.len(), 1] } else { vec![1, values.len()] };
    Array { array_type, shape, values }
}

#[test]
fn binary_modes_match_oracle_on_all_pairs_of_8_bit_values() {
    let mut rng = Rng::with_seed(2);
    for mode in Mode::all().into_iter().filter(|mode| mode.arity() == 2) {
        let signature = mode.signature();
        for dtype in [DType::QInt8, DType::QUint8, DType::I8, DType::U8] {
            if !list_dtypes(mode).contains(&dtype) {
                continue;
            }
            let scales = [[0.1, 0.3, 0.6], [0.25, 0.125, 0.5], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]];
            for scales in &scales[..if signature.out.is_some() { 1 } else { 4 }] {
                let [x, y, out] = [
                    (dtype, 0),
                    (signature.rest.map_or(dtype, |rest| rest.1), 1),
                    (signature.out.unwrap_or(dtype), 2),
                ]
                .map(|(dtype, index)| match generate_type(dtype, &mut rng) {
                    array_type if scales[index] > 0.0 => {
                        ArrayType { scales: vec![scales[index]], ..array_type }
                    }
                    array_type => array_type,
                });
                let mut y = enumerate_values(y, 1);
                if signature.rest.is_some() {
                    y.values.iter_mut().for_each(|shift| *shift = shift.rem_euclid(8.0));
                }
                Case::new(mode, vec![enumerate_values(x, 0), y], out).check();
            }
        }
    }
}
