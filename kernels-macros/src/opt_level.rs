//! Reads the optimization level of the crate that is being compiled. No `cfg` exposes it, and cargo
//! gives `OPT_LEVEL` only to build scripts, but a procedural macro runs inside rustc.

/// The level that rustc's `arguments` select: 0, 1 for `1`, `s` and `z`, or 2 for `2` and `3`.
pub fn parse_opt_level(arguments: impl IntoIterator<Item = String>) -> u8 {
    let expand_argument_file = |argument: String| match argument
        .strip_prefix('@')
        .and_then(|path| std::fs::read_to_string(path).ok())
    {
        Some(text) => text.lines().map(str::to_owned).collect(),
        None => vec![argument],
    };
    let parse_argument = |argument: String| {
        let option = argument.trim_start_matches("-C").trim_start_matches("--codegen=");
        match option.strip_prefix("opt-level=").or(option.strip_prefix("opt_level=")) {
            Some("0") => Some(0),
            Some("2" | "3") => Some(2),
            Some(_) => Some(1),
            None => (argument == "-O").then_some(2),
        }
    };
    arguments
        .into_iter()
        .flat_map(expand_argument_file)
        .filter_map(parse_argument)
        .last()
        .unwrap_or(0)
}

#[test]
fn last_opt_level_argument_takes_precedence() {
    for (command_line, expected) in [
        ("rustc --crate-name a -C debuginfo=2", 0),
        ("rustc -C opt-level=3 -C debug-assertions=on", 2),
        ("rustc -O", 2),
        ("rustc -C opt-level=3 -Copt-level=0", 0),
        ("rustc --codegen=opt-level=z", 1),
        ("rustc -C opt-level=0 --codegen opt-level=1", 1),
    ] {
        let actual = parse_opt_level(command_line.split(' ').map(str::to_owned));
        assert_eq!(actual, expected, "{command_line}");
    }
}
