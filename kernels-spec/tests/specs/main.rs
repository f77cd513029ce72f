//! Tests of spec expansion and diagnostics.

mod formula_properties;
mod keys;
mod mutation;
mod ops;

use kernels_spec::{Key, Source, Spec, check, expand};

const SUM: &str = r#"[[kernel]]
family = "graph"
op = "copy_lhs"
index = "i32"
dtype = "f32"
selectors = "src"
reducer = "sum"
"#;

fn check_texts(texts: &[&str]) -> Result<Vec<Spec>, String> {
    let sources = ["a.toml", "b.toml"]
        .iter()
        .zip(texts)
        .map(|(name, text)| Source { name: name.to_string(), text: text.to_string() });
    check(&sources.collect::<Vec<_>>()).map_err(|diagnostics| diagnostics.to_string())
}

fn expand_keys(text: &str) -> Vec<Key> {
    check_texts(&[text]).unwrap_or_else(|diagnostics| panic!("{diagnostics}"))[0]
        .tuples
        .iter()
        .map(|tuple| tuple.key)
        .collect()
}

/// Returns the location and title of each diagnostic.
fn collect_diagnostics(texts: &[&str]) -> Vec<String> {
    let report = check_texts(texts).unwrap_err();
    let lines: Vec<_> = report.lines().collect();
    let headers = lines.windows(2).filter_map(|pair| {
        Some((pair[0].strip_prefix("error: ")?, pair[1].trim().strip_prefix("--> ")?))
    });
    headers.map(|(title, location)| format!("{location}: {title}")).collect()
}

#[test]
fn expands_lists_groups_and_exclusions() {
    let text = r#"
        version = 1
        [groups]
        scaling = ["mul", "div"]
        [[kernel]]
        family = "graph"
        op = ["scaling", "copy_lhs"]
        index = "i64"
        dtype = ["float", "f32"]
        selectors = "all"
        reducer = "max"
        mode = "all"
        exclude = [{ op = "div", dtype = "f64" }, { mode = ["grad_rhs", "grad_both"] }]
    "#;
    // Two modes of: 9 pairs for mul in two dtypes and div in one, and 3 selectors for a copy in two.
    assert_eq!(expand_keys(text).len(), 2 * (9 * 3 + 3 * 2));
}

#[test]
fn accepts_bom_crlf_and_uppercase() {
    let uppercase = SUM.to_uppercase().replace("\"SRC\"", "' Src, None '");
    assert_eq!(
        expand_keys(&format!("\u{feff}# Mine\r\n\r\n{}", uppercase.replace('\n', "\r\n"))),
        expand_keys(SUM)
    );
    assert_eq!(
        collect_diagnostics(&[&SUM.replace("sum", "summ").replace('\n', "\r\n")]),
        ["a.toml:7:11: unknown reducer `summ`; did you mean `sum`?"]
    );
    assert_eq!(expand_keys(""), []);
}

#[test]
fn diagnostic_shows_location_snippet_and_suggestion() {
    let expected = r#"error: unknown reducer `summ`; did you mean `sum`?
 --> a.toml:7:11
  |
7 | reducer = "summ"
  |           ^^^^^^"#;
    assert_eq!(check_texts(&[&SUM.replace("sum", "summ")]).unwrap_err(), expected);
}

#[test]
fn reports_all_diagnostics_in_one_pass() {
    let first = SUM.replace("index", "indx").replace("\"f32\"", "[\"f33\", 32]")
        + &SUM.replace("copy_lhs", "copy_lsh");
    let second = SUM.replace("[[kernel]]", "[[kernal]]") + &SUM.replace("reducer = \"sum\"\n", "");
    assert_eq!(
        collect_diagnostics(&[&first, &second]),
        [
            "a.toml:4:1: unknown field `indx`; did you mean `index`?",
            "a.toml:5:10: unknown dtype `f33`; did you mean `f32`?",
            "a.toml:5:17: expected a string, found integer",
            "a.toml:10:6: unknown op `copy_lsh`; did you mean `copy_lhs`?",
            "b.toml:1:3: unknown section `kernal`; did you mean `kernel`?",
            "b.toml:8:1: missing field `reducer`",
        ]
    );
}

#[test]
fn rejects_invalid_tuples() {
    let cases = [
        (
            SUM.replace("copy_lhs", "mul"),
            "a.toml:6:13",
            "this op reads two operands, so it needs two selectors such as `src,edge`, not `src`",
        ),
        (
            SUM.to_owned() + "mode = \"grad_rhs\"",
            "a.toml:8:8",
            "this op has no `grad_rhs`; its gradient mode is `grad_lhs`",
        ),
        (
            SUM.replace("f32", "i32") + "mode = \"grad_lhs\"",
            "a.toml:5:9",
            "this op and mode need f16, bf16, f32 or f64, not `i32`",
        ),
        (
            SUM.to_owned() + "format = \"bitmap\"",
            "a.toml:8:10",
            "`format` does not apply to this op; leave it out",
        ),
        (
            SUM.to_owned() + "exclude = { op = \"copy_lhs\" }",
            "a.toml:1:1",
            "this entry leaves no valid tuple; widen or remove it",
        ),
        (
            SUM.replace("\"sum\"", "[]"),
            "a.toml:7:11",
            "an empty list selects no kernel; add a value",
        ),
        (format!("version = 2\n{SUM}"), "a.toml:1:11", "expected spec version 1"),
    ];
    for (text, location, reason) in cases {
        let found = collect_diagnostics(&[&text]);
        assert!(
            found.len() == 1 && found[0].starts_with(location) && found[0].ends_with(reason),
            "{found:?}"
        );
    }
    assert!(collect_diagnostics(&[&SUM.replace("\"sum\"", "\"sum")])[0].starts_with("a.toml:7:"));
}

#[test]
fn rejects_duplicate_tuple() {
    let tuple = expand_keys(SUM)[0];
    let message = format!(
        "`{tuple}` is already listed at a.toml:1; remove it from one entry, or `exclude` it"
    );
    assert_eq!(
        collect_diagnostics(&[SUM, &SUM.replace("\"f32\"", "\"float\"")]),
        [format!("b.toml:1:1: {message}")]
    );
    assert_eq!(collect_diagnostics(&[&SUM.repeat(2)]), [format!("a.toml:8:1: {message}")]);
}

#[test]
fn rejects_too_many_combinations() {
    let fields = ["op", "index", "dtype", "selectors", "reducer", "mode", "compute"]
        .map(|field| format!("{field} = 'all'\n"));
    let message = "a.toml:1:1: this entry makes 6319104 combinations, taking the file past its limit of 400000; list fewer values";
    assert_eq!(
        collect_diagnostics(&[&format!("[[kernel]]\nfamily = 'graph'\n{}", fields.concat())]),
        [message]
    );
}

#[test]
fn enforces_list_limits() {
    let repeat_items = |count, item: fn(usize) -> String| (0..count).map(item).collect::<String>();
    let names = |count| format!("[custom]\nop = [{}]", repeat_items(count, |n| format!("'a{n}',")));
    let groups =
        |count| format!("[groups]\n{}", repeat_items(count, |n| format!("g{n} = 'add'\n")));
    let exclusions = |count| format!("{SUM}exclude = [{}]", "{ op = 'div' },".repeat(count));
    for (at_limit, over_limit, message) in [
        (names(256), names(257), "at most 256 groups, and as many custom names"),
        (groups(256), groups(257), "at most 256 groups"),
        (exclusions(100), exclusions(101), "at most 100 exclusions"),
    ] {
        assert!(check_texts(&[&at_limit]).is_ok());
        assert!(collect_diagnostics(&[&over_limit])[0].contains(message));
    }
    let [members, uses] = ["'add',", "'g',"].map(|value| value.repeat(1000));
    let squared = format!("[groups]\ng = [{members}]\n[[kernel]]\nop = [{uses}]\n{SUM}");
    assert_eq!(
        collect_diagnostics(&[&squared]),
        [
            "a.toml:3:1: this entry takes the file past its limit of 100000 values, with groups expanded"
        ]
    );
    assert_eq!(collect_diagnostics(&[&SUM.replace("sum", "summ").repeat(300)]).len(), 100);
}

#[test]
fn spec_cannot_inject_code() {
    let custom = |name: &str| {
        format!(
            "[custom]\nop = '{name}'\n{}",
            SUM.replace("\"copy_lhs\"", &format!("'{name}'")).replace("src", "src,dst")
        )
    };
    for name in ["a>(); fn evil() {} //", "std::process::Exit", "r#fn", "_", "9lives", "é", ""] {
        assert_eq!(
            collect_diagnostics(&[&custom(name)])[0],
            "a.toml:2:6: a custom name is a letter, then up to 63 letters, digits and underscores"
        );
    }
    for name in ["self", "Self_", "mul", "all"] {
        assert!(collect_diagnostics(&[&custom(name)])[0].ends_with("is taken; choose another"));
    }
    let mut spec = check_texts(&[&custom("fn")]).unwrap().remove(0);
    spec.name = "\"); evil(); (\"".into();
    let code = expand(&spec, false).to_string();
    assert!(
        code.contains("sum :: < Fn , :: kernels") && code.contains(r#"file : "\"); evil(); (\"""#),
        "{code}"
    );
}

/// `version1.txt` holds the tuples that the first release expanded the file to.
#[test]
fn stored_version_1_file_keeps_its_tuples() {
    let spec = &check_texts(&[include_str!("../stored/version1.toml")]).unwrap()[0];
    let mut actual =
        Vec::from_iter(spec.tuples.iter().map(|tuple| spec.symbols.describe(tuple.key)));
    actual.sort();
    let mut expected = Vec::from_iter(include_str!("../stored/version1.txt").lines());
    // The group `quantized` has gained this dtype.
    expected.push("family=elementwise device=cpu op=CONVERT dtype=quint16 out=f32");
    expected.sort();
    assert_eq!(actual, expected);
}

#[test]
fn stored_file_keeps_names_that_became_built_in() {
    let text = "[groups]\nquint16 = ['f32', 'f16']\n[custom]\nop = ['lor', 'QGelu']\n\
        [[kernel]]\nop = 'lor'\nindex = 'i32'\ndtype = 'quint16'\nselectors = 'src,edge'\nreducer = 'sum'\n\
        [[kernel]]\nfamily = 'elementwise'\nop = 'qgelu'\ndtype = 'qint8'\n";
    let spec = &check_texts(&[text]).unwrap()[0];
    assert_eq!(spec.tuples.len(), 3);
    let code = expand(spec, false).to_string();
    assert!(code.contains("sum :: < Lor ,") && code.contains(":: < Qgelu ,"), "{code}");
}
