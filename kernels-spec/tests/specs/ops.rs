//! `[[op]]` tables: their tuples, diagnostics and generated code.

use kernels_spec::{Signature, expand};

use crate::{SUM, check_texts, collect_diagnostics, expand_keys};

const GATED: &str = r#"[[op]]
name = "gated"
operands = ["query", "key", "value"]
formula = "sigmoid(query + key) * value"
"#;

const ENTRY: &str = r#"[[kernel]]
family = "graph"
op = "gated"
selectors = "dst,src,src"
index = "i32"
dtype = "f32"
reducer = "sum"
"#;

/// `GATED` with another formula, as a TOML string with its delimiters.
fn replace_formula(literal: &str) -> String {
    GATED.replace("\"sigmoid(query + key) * value\"", literal)
}

/// An op called `gated` that multiplies `count` operands.
fn create_product_op(count: usize) -> String {
    let operands = Vec::from_iter((0..count).map(|index| format!("a{index}")));
    format!("[[op]]\nname = 'gated'\noperands = {operands:?}\nformula = '{}'\n", operands.join("*"))
}

#[track_caller]
fn assert_diagnostic(text: &str, location: &str, fragment: &str) {
    let found = collect_diagnostics(&[text]);
    let prefix = format!("a.toml:{location}: ");
    assert!(
        found.len() == 1 && found[0].starts_with(&prefix) && found[0].contains(fragment),
        "{found:?}"
    );
}

#[test]
fn wildcards_cover_the_selectors_and_modes_of_an_op() {
    let entry = ENTRY.replace("dst,src,src", "all") + "mode = 'all'\n";
    assert_eq!(expand_keys(&format!("{GATED}{entry}")).len(), 4 * 4 * 4 * 2);
    let with_built_in = entry.replace("\"gated\"", "['gated', 'mul']");
    assert_eq!(expand_keys(&format!("{GATED}{with_built_in}")).len(), 128 + 9 * 4);
    let excluded = with_built_in + "exclude = { selectors = 'all', mode = 'grad_both' }";
    assert_eq!(expand_keys(&format!("{GATED}{excluded}")).len(), 64 + 9 * 3);
    assert_diagnostic(
        &(create_product_op(6) + &entry),
        "8:13",
        "`gated` has 6; list its selectors",
    );
}

#[test]
fn files_that_are_built_together_share_ops() {
    let specs = check_texts(&[ENTRY, GATED]).unwrap();
    assert!(specs[0].symbols.describe(specs[0].tuples[0].key).contains("op=gated "));
    assert_eq!([specs[0].ops.len(), specs[1].ops.len()], [0, 1]);

    assert!(check_texts(&[GATED, &(GATED.replace("query", "q") + ENTRY)]).is_ok());
    assert_eq!(
        collect_diagnostics(&[GATED, &GATED.replace("sigmoid", "tanh")]),
        ["b.toml:2:8: the name `gated` is taken by the op at a.toml:1; choose another"]
    );
}

#[test]
fn op_wildcard_omits_the_ops_of_other_files() {
    let entry = "[[kernel]]\nfamily = 'elementwise'\nop = 'all'\ndtype = 'all'\n";
    let built_in_count = expand_keys(entry).len();
    assert_eq!(check_texts(&[entry, GATED]).unwrap()[0].tuples.len(), built_in_count);
    let added_count = Signature::REAL.first.len();
    assert_eq!(expand_keys(&format!("{GATED}{entry}")).len(), built_in_count + added_count);
}

#[test]
fn formula_error_shows_its_span_and_a_fix() {
    let expected = r#"error: unknown function `sigmod`; did you mean `sigmoid`?
 --> a.toml:4:12
  |
4 | formula = "sigmod(query + key) * value"
  |            ^^^^^^"#;
    assert_eq!(
        check_texts(&[&(GATED.replace("sigmoid", "sigmod") + ENTRY)]).unwrap_err(),
        expected
    );
}

#[test]
fn formula_error_is_located_in_every_kind_of_string() {
    for (literal, location) in [
        ("'query + key + valeu'", "4:26"),
        (r#""query\t+ \u006bey +\U00000020valeu""#, "4:41"),
        ("'''\nquery + key\n  + valeu'''", "6:5"),
        ("\"\"\"\r\nquery +\r\nkey + valeu\"\"\"", "6:7"),
        ("\"\"\"query + \\  \n\n   key + \\\n valeu\"\"\"", "7:2"),
    ] {
        assert_diagnostic(&replace_formula(literal), location, "did you mean `value`?");
    }
    assert_diagnostic(&replace_formula("'query + key +'"), "4:25", "found the end of the formula");
    assert_diagnostic(&replace_formula("''"), "4:12", "found the end of the formula");
}

#[test]
fn rejects_invalid_tables() {
    for (text, location, fragment) in [
        (GATED.replace("gated", "mul"), "2:8", "the name `mul` is taken"),
        (GATED.replace("gated", "Expression"), "2:8", "the name `expression` is taken"),
        (GATED.replace("gated", "a b"), "2:8", "an op's name is a letter"),
        (format!("{GATED}[custom]\nop = 'gated'"), "6:6", "the name `gated` is taken"),
        (GATED.replace("\"key\"", "\"query\""), "3:22", "`query` is listed twice"),
        (GATED.replace("\"key\"", "\"k.y\""), "3:22", "an operand's name is a letter"),
        (GATED.replace("key", "inf"), "3:22", "the name `inf` is taken"),
        (GATED.replace(" + key", ""), "3:22", "does not use the operand `key`"),
        (GATED.replace("formula", "formla"), "4:1", "did you mean `formula`?"),
        (GATED.replace("name = \"gated\"\n", ""), "1:1", "missing field `name`"),
        (replace_formula("1"), "4:11", "expected a string, found integer"),
        ("[[op]]\nname = 'a'\noperands = []\nformula = '1'".into(), "3:12", "at least one operand"),
        (create_product_op(16), "3:108", "at most 15 operands, not 16"),
    ] {
        assert_diagnostic(&text, location, fragment);
    }
    assert!(check_texts(&[&create_product_op(15)]).is_ok());
}

#[test]
fn enforces_the_size_of_a_formula() {
    let create_op =
        |count| replace_formula(&format!("'query + key + value{}'", " * key".repeat(count)));
    assert!(check_texts(&[&create_op(123)]).is_ok());
    assert_diagnostic(
        &create_op(124),
        "4:11",
        "at most 128 distinct operands, constants and operations, not 129",
    );
    assert_diagnostic(&create_op(100_000), "4:12", "at most 32768 bytes");
}

#[test]
fn rejects_invalid_tuples() {
    let attention = replace_formula("'attention(query * key, value)'");
    let elementwise = "[[kernel]]\nfamily = 'elementwise'\nop = 'gated'\ndtype = 'f32'";
    for (op, entry, location, fragment) in [
        (GATED, ENTRY.replace("dst,", ""), "8:13", "one selector for each operand: 3"),
        (GATED, ENTRY.replace("dst,", "dts,"), "8:13", "did you mean `dst`?"),
        (GATED, ENTRY.replace("f32", "i32"), "10:9", "need f16, bf16, f32 or f64"),
        (GATED, format!("{ENTRY}mode = 'grad_lhs'"), "12:8", "its gradient mode is `grad_both`"),
        (
            GATED,
            ENTRY.replace("gated", "expression"),
            "7:6",
            "no spec can list the op `expression`",
        ),
        (GATED, SUM.replace("src", "shared"), "10:13", "only an op that an `[[op]]` table defines"),
        (&attention, ENTRY.replace("sum", "max"), "11:11", "its reducer is `sum`"),
        (&attention, elementwise.into(), "7:6", "an elementwise op cannot use"),
        (&create_product_op(7), elementwise.into(), "7:6", "at most 6 operands, not 7"),
        (&create_product_op(2), ENTRY.replace("dst,", ""), "8:13", "runs as the op `mul`"),
    ] {
        assert_diagnostic(&format!("{op}{entry}"), location, fragment);
    }
    assert_eq!(expand_keys(&(create_product_op(2) + &ENTRY.replace("dst,src", "shared"))).len(), 1);
}

#[test]
fn formula_cannot_inject_code() {
    for formula in ["query + key + value }; fn evil() {", "std::process::exit(1)", "evil!(query)"] {
        assert!(check_texts(&[&replace_formula(&format!("'{formula}'"))]).is_err(), "{formula}");
    }
    let spec = replace_formula("'evil = query + key; evil * value * 1.50'") + ENTRY;
    let code = expand(&check_texts(&[&spec]).unwrap()[0], false).to_string();
    assert!(code.contains("from_bits (0x3ff8000000000000)"), "{code}");
    assert!(!code.contains("evil") && !code.contains("1.50"), "{code}");
}

#[test]
fn expands_only_the_formulas_that_a_mode_needs() {
    let count_formulas = |mode: &str| {
        let specs = check_texts(&[&format!("{GATED}{ENTRY}mode = '{mode}'")]).unwrap();
        expand(&specs[0], false).to_string().matches("struct Gated_").count()
    };
    // `query` and `key` have the same derivative.
    assert_eq!(["forward", "all"].map(count_formulas), [1, 3]);
}
