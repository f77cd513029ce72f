//! What a file states besides its entries.

#[derive(Debug, Default, PartialEq)]
pub struct Metadata {
    pub direction: Direction,
    /// The names of the arrays, columns or attributes that were not read.
    pub unused: Vec<String>,
    /// Those of `unused` that could be the edge weights.
    pub weight_candidates: Vec<String>,
}

/// How the entries of a file map to directed edges.
#[derive(Debug, Default, PartialEq)]
pub enum Direction {
    #[default]
    Directed,
    Undirected,
    /// Whether each entry is undirected.
    Mixed(Vec<bool>),
    /// Sources and destinations are separate node sets, each with its own ids.
    Bipartite,
    /// The file declares itself both directed and undirected.
    Contradictory,
    /// A Matrix Market symmetry implies the entries from `stored_count` on.
    Mirrored {
        stored_count: usize,
        is_real_symmetric: bool,
    },
}

impl Direction {
    /// From a file's declarations, each of which is true for undirected.
    pub(super) fn from_declarations(declarations: &[bool]) -> Self {
        match (declarations.contains(&true), declarations.contains(&false)) {
            (true, true) => Self::Contradictory,
            (true, false) => Self::Undirected,
            (false, _) => Self::Directed,
        }
    }

    /// The name in reports. The default has none.
    pub fn get_name(&self) -> Option<&'static str> {
        match self {
            Self::Directed | Self::Mirrored { .. } => None,
            Self::Undirected => Some("undirected"),
            Self::Mixed(_) => Some("mixed"),
            Self::Bipartite => Some("bipartite"),
            Self::Contradictory => Some("contradictory"),
        }
    }
}
