//! Finds the direction that the comments and titles of an edge list declare.

use super::lines::Line;
use crate::files::Direction;
use crate::files::names::is_listed;

const UNDIRECTED_WORDS: &str = "undirected un-directed nondirected non-directed is_undirected \
    isundirected symmetric";
const DIRECTED_WORDS: &str = "directed is_directed isdirected digraph asymmetric non-symmetric";
const KONECT_WEIGHT_TYPES: &str = "unweighted weighted positive posweighted signed multisigned \
    multiweighted multiposweighted dynamic";

/// Parses KONECT's first line, such as `% sym unweighted`.
pub(super) fn find_konect_direction(preamble: &[Line]) -> Option<Direction> {
    preamble.iter().find_map(|line| {
        let text = String::from_utf8_lossy(line.bytes).to_lowercase();
        let mut words = split_words(&text);
        let direction = match words.next()? {
            "sym" => Direction::Undirected,
            "asym" => Direction::Directed,
            "bip" => Direction::Bipartite,
            _ => return None,
        };
        let has_konect_syntax = text.trim_start().starts_with('%')
            || words.next().is_none_or(|word| is_listed(KONECT_WEIGHT_TYPES, word));
        has_konect_syntax.then_some(direction)
    })
}

/// Parses prose such as SNAP's `# Undirected graph`, and flags such as `# directed: false`. A line
/// that starts with its declaration overrides those that only mention one.
pub(super) fn find_declared_direction(preamble: &[Line]) -> Direction {
    let (mut leading, mut mentioned) = (Vec::new(), Vec::new());
    for line in preamble {
        let text = String::from_utf8_lossy(line.bytes).to_lowercase();
        for (clause_index, clause) in text.split([',', ';', '(', ')']).enumerate() {
            let words: Vec<_> = split_words(clause).collect();
            for index in 0..words.len() {
                let is_leading = clause_index == 0 && index == 0;
                let declarations = if is_leading { &mut leading } else { &mut mentioned };
                declarations.extend(parse_declaration(&words, index));
            }
        }
    }
    Direction::from_declarations(if leading.is_empty() { &mentioned } else { &leading })
}

/// Whether `words[index]` declares the graph undirected, or `None` if it declares nothing.
fn parse_declaration(words: &[&str], index: usize) -> Option<bool> {
    let is_undirected = is_listed(UNDIRECTED_WORDS, words[index]);
    if !is_undirected && !is_listed(DIRECTED_WORDS, words[index]) {
        return None;
    }
    let is_negated = matches!(words[..index], [.., "not" | "non"] | [.., "not", "a" | "an"])
        || matches!(words[index + 1..], ["false" | "0", ..] | ["no"]);
    Some(is_undirected != is_negated)
}

/// Paths and hyphenated words stay whole.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let words =
        text.split(|character: char| !character.is_alphanumeric() && !"_-./".contains(character));
    words.map(|word| word.trim_matches(['.', '-', '/'])).filter(|word| !word.is_empty())
}
