//! Keys, and the values of their fields.

use kernels_spec::{DType, Family, Field, Filter, Key, Selector, Selectors, SymbolTable};

use crate::{SUM, check_texts, expand_keys};

#[test]
fn every_valid_key_round_trips_through_text() {
    for &family in Family::ALL {
        for key in SymbolTable::default().tuples(family, &Filter::default()) {
            assert_eq!(key.to_string().parse(), Ok(key));
        }
    }
}

#[test]
fn selectors_of_every_count_round_trip_through_a_key() {
    let mut rng = fastrand::Rng::with_seed(1);
    let base: Key =
        "graph op=expression index=i64 dtype=bf16 reducer=max mode=grad_both".parse().unwrap();
    for count in 1..=Selectors::MAX_COUNT {
        let random = Vec::from_iter((0..count).map(|_| *rng.choice(Selector::ALL).unwrap()));
        for list in [vec![Selector::Src; count], vec![Selector::Shared; count], random] {
            let selectors = Selectors::from_slice(&list).unwrap();
            assert_eq!(
                (selectors.count(), selectors.split()),
                (count, (list[0], list.get(1).copied()))
            );
            let key = base.with(Field::Selectors, selectors.code());
            assert_eq!(Selectors::from_code(key.code(Field::Selectors)).unwrap().to_vec(), list);
            assert_eq!(key.with(Field::Selectors, 0), base);
            assert_eq!(key.to_string().parse(), Ok(key));
        }
    }
    assert_eq!(Selectors::from_slice(&[]), None);
    assert_eq!(Selectors::from_slice(&[Selector::Src; 16]), None);
    let error = ["src"; 16].join(",").parse::<Selectors>().unwrap_err();
    assert_eq!(error.to_string(), "expected 1 to 15 selectors, found 16");
}

#[test]
fn numpy_dtype_names_are_aliases() {
    let names = ["float32", "Float64", "float16", "bfloat16", "int8", "uint64", "complex128"];
    let dtypes = names.map(|name| name.parse::<DType>().unwrap().name());
    assert_eq!(dtypes, ["f32", "f64", "f16", "bf16", "i8", "u64", "c128"]);
    assert_eq!(
        expand_keys(&SUM.replace("f32", "float32").replace("i32", "int32")),
        expand_keys(SUM)
    );
}

#[test]
fn group_may_have_the_name_of_an_alias() {
    let text = format!("[groups]\nfloat16 = ['f16', 'bf16']\n{}", SUM.replace("f32", "float16"));
    assert_eq!(expand_keys(&text).len(), 2);
    assert!(check_texts(&["[groups]\nf16 = ['f16', 'bf16']"]).unwrap_err().contains("is taken"));
}
