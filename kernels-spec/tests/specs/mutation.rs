//! Seeded mutations of formulas and of `[[op]]` tables: a short, reproducible run of what the fuzzer does.

use fastrand::Rng;
use kernels_spec::{Function, expand};

use crate::check_texts;
use crate::formula_properties::check_formula;

const FORMULAS: [&str; 4] = [
    "sigmoid(x0 + x1) * x2",
    "d = x0 - x1; x0 * exp(-sum(d ** 2 * x2) / 1e-1)",
    "attention(squeeze(sum(x0 * (x1 + x3))) * 0.125, x2 + x3)",
    "where(x0 >= 0, gelu(x1), unsqueeze(x2)) + max(x3, x4) * pow(x5, x0) - (x1 != inf)",
];

/// Replaces an operand by a random subexpression, which keeps the syntax valid.
fn replace_operand(formula: &mut String, rng: &mut Rng) {
    let Some(start) = rng.choice(Vec::from_iter(formula.match_indices('x').map(|found| found.0)))
    else {
        return;
    };
    if !formula[start + 1..].starts_with(|next: char| next.is_ascii_digit()) {
        return;
    }
    let function = rng.choice(Function::ALL).unwrap();
    let (name, arity) = match rng.choice(["sum", "squeeze", "unsqueeze"]) {
        Some(name) if rng.u8(..5) == 0 => (name, 1),
        _ => (function.name(), function.arity()),
    };
    let generate_argument = |_| match rng.choice(["0", "1", "-2", "0.5", "-0.0", "NaN", "-inf"]) {
        Some(constant) if rng.u8(..4) == 0 => constant.to_owned(),
        _ => format!("x{}", rng.u8(..6)),
    };
    let arguments = Vec::from_iter((0..arity).map(generate_argument)).join(", ");
    formula.replace_range(start..start + 2, &format!("{name}({arguments})"));
}

/// Replaces up to two characters by a token.
fn splice_token(text: &mut String, rng: &mut Rng) {
    const TOKENS: [&str; 22] = [
        "", "(", ")", ",", ";", "=", "==", "<", "-", "**", "*", ".", "e", "9", "x1", " ", "\n",
        "é", "\\t", "\\u00e9", "\\\n", "\"",
    ];
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.floor_char_boundary(start + rng.usize(..3));
    text.replace_range(start..end, rng.choice(TOKENS).unwrap());
}

fn generate_formula(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut formula = rng.choice(FORMULAS).unwrap().to_owned();
    (0..rng.u8(..12)).for_each(|_| replace_operand(&mut formula, &mut rng));
    (0..rng.u8(..3)).for_each(|_| splice_token(&mut formula, &mut rng));
    formula
}

#[test]
fn mutated_formulas_round_trip_or_fail_with_a_span() {
    let parsed_count = (0..20_000).filter(|&seed| check_formula(&generate_formula(seed))).count();
    assert!((5_000..15_000).contains(&parsed_count), "{parsed_count}");
}

#[test]
fn mutated_ops_expand_or_fail_with_a_location() {
    let mut expanded_count = 0;
    for seed in 0..3_000 {
        let formula = generate_formula(seed);
        let operands = (0..6).map(|index| format!("x{index}"));
        let operands = Vec::from_iter(operands.filter(|name| formula.contains(name)));
        let (selectors, delimiter) =
            (vec!["src"; operands.len()].join(","), ["\"", "'", "\"\"\""][seed as usize % 3]);
        let text = format!(
            "[[op]]\nname = 'mutant'\noperands = {operands:?}\nformula = {delimiter}{formula}{delimiter}\n\
             [[kernel]]\nfamily = 'graph'\nop = 'mutant'\nselectors = '{selectors}'\nindex = 'i32'\n\
             dtype = 'f32'\nreducer = 'sum'\nmode = 'all'"
        );
        match check_texts(&[&text]) {
            Ok(specs) => {
                assert!(expand(&specs[0], false).to_string().contains("KERNEL_1"), "{text}");
                expanded_count += 1;
            }
            Err(report) => assert!(report.contains("--> a.toml:"), "{report}"),
        }
    }
    assert!(expanded_count > 500, "{expanded_count}");
}
