//! Classifies the names of columns, arrays and attributes.

const SOURCE_NAMES: &str = "src source from origin start sender node1";
const DESTINATION_NAMES: &str = "dst dest destination target to end receiver recipient node2";
const SOURCE_PREFIXES: &str = "src source from";
const DESTINATION_PREFIXES: &str = "dst dest target";
const WEIGHT_NAMES: &str = "weight weights w";
const METADATA_NAMES: &str = "id index key label type time times timestamp timestamps ts unixts \
    date datetime direction directed isdirected undirected isundirected";
const QUANTITY_WORDS: &str = "weight weights wt wgt value values val vals cost costs distance dist \
    length capacity rating score strength similarity probability prob count frequency freq amount \
    flow sign price duration";
const ATTRIBUTE_WORDS: &str =
    "time timestamp date year month day hour type class category relation port";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Source,
    Destination,
    /// A name such as `src_ip`, which is the source unless another column is `Source`.
    QualifiedSource,
    QualifiedDestination,
    Weight,
    /// A name such as `cost`, which is the weight if there is no other candidate.
    Quantity,
    /// Neither a node id nor a weight.
    Metadata,
    /// A name such as `travel_time`: no node id, but possibly a weight.
    Attribute,
    /// The row index that pandas writes.
    RowIndex,
    Unknown,
}

pub(super) fn classify_name(name: &[u8]) -> Role {
    let (stem, words) = (normalize_name(name), split_words(name));
    let has_word = |list| words.iter().any(|word| is_listed(list, word));
    let has_prefix = |list: &str| list.split(' ').any(|prefix| stem.starts_with(prefix));
    let exact_names = [
        (SOURCE_NAMES, Role::Source),
        (DESTINATION_NAMES, Role::Destination),
        (WEIGHT_NAMES, Role::Weight),
        (METADATA_NAMES, Role::Metadata),
    ];
    if let Some(&(_, role)) = exact_names.iter().find(|(list, _)| is_listed(list, &stem)) {
        role
    } else if name.is_empty() || stem.starts_with("unnamed") {
        Role::RowIndex
    } else if has_word(ATTRIBUTE_WORDS) {
        Role::Attribute
    } else if has_word(QUANTITY_WORDS) {
        Role::Quantity
    } else {
        let is_source = has_word(SOURCE_NAMES) || has_prefix(SOURCE_PREFIXES);
        match (is_source, has_word(DESTINATION_NAMES) || has_prefix(DESTINATION_PREFIXES)) {
            (true, false) => Role::QualifiedSource,
            (false, true) => Role::QualifiedDestination,
            _ => Role::Unknown,
        }
    }
}

/// Whether a name such as `u`, `id_1` or `user_id` is typical of a node id column.
pub(super) fn is_node_id_name(name: &[u8]) -> bool {
    let words = split_words(name);
    let is_short = matches!(&words[..], [word] if word.len() == 1);
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && (is_short
            || name.last().is_some_and(u8::is_ascii_digit)
            || words.iter().any(|word| is_listed("id node vertex row col", word)))
}

/// Maps `FromNodeId`, `from_node` and `From` to the same string.
pub(super) fn normalize_name(name: &[u8]) -> String {
    let name = split_words(name).concat();
    let stem = name.trim_end_matches("id").trim_end_matches("node").trim_start_matches("edge");
    if stem.is_empty() { name } else { stem.to_owned() }
}

/// The lowercase words of a name in snake case, camel case or prose.
fn split_words(name: &[u8]) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for character in String::from_utf8_lossy(name).chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
