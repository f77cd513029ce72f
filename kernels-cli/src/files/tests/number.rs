use crate::files::text::number::Number;

#[track_caller]
fn assert_matches_std(token: &str) {
    let actual = f64::parse_token(token.as_bytes());
    assert_eq!(actual.map(f64::to_bits), token.parse().ok().map(f64::to_bits), "{token}");
    if let Ok(integer) = token.parse() {
        assert_eq!(i64::parse_token(token.as_bytes()), Some(integer));
    }
}

#[test]
fn syntax_and_range_edge_cases_match_std() {
    let tokens = "0 -0 +0.0e0 1. .5 - . 1e 1e+ e5 1.5.2 --1 1e--1 1:0 1/ inf -NaN 1e64 1e65 1e-64 1e-65 \
                 0e999 5e-324 1.8e308 9007199254740993 9007199254740993.0000001 9223372036854775807 \
                 -9223372036854775808 18446744073709551615e64 18446744073709551616 \
                 0.000000000000000000000000001 1e9223372036854775807 1.5e-9223372036854775807";
    tokens.split_whitespace().chain([""]).for_each(assert_matches_std);
}

#[test]
fn random_numbers_and_near_ties_round_as_std_does() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..50_000 {
        let (digits, exponent) = (rng.u64(..) >> rng.u32(..64), rng.i32(-70..70));
        assert_matches_std(&format!("{digits}e{exponent}"));
        assert_matches_std(&format!("-{digits}"));
        assert_matches_std(&(rng.f64() - 0.5).to_string());
        // A midpoint between two doubles, truncated to 19 digits.
        let halvings = rng.u32(..30);
        let tie = (u128::from(rng.u64(1 << 53..1 << 54) | 1) * 5_u128.pow(halvings)).to_string();
        let (prefix, suffix) = tie.split_at(tie.len().min(19));
        for above in [0, 1] {
            let digits = prefix.parse::<u64>().unwrap() + above;
            assert_matches_std(&format!("{digits}e{}", suffix.len() as i32 - halvings as i32));
        }
    }
}
