//! Reads a graph from the arrays of an archive.

use kernels::{Dyn, Tensor};

use super::archive::Archive;
use super::ids::check_ids;
use crate::files::error::{ParseError, bail};
use crate::files::ids::implied_node_count;
use crate::files::names::{Role, classify_name};
use crate::files::npy_header::Header;
use crate::files::{Contents, Direction, Entries, Metadata, cast_to_f64, npy};

pub(super) fn read(archive: &mut Archive, metadata: &mut Metadata) -> Result<Contents, ParseError> {
    archive.preload(&["src", "dst"]);
    let ids = [archive.read_ids("src")?, archive.read_ids("dst")?];
    let mut shape = [implied_node_count(ids.each_ref()); 2];
    for (node_count, side_name) in shape.iter_mut().zip(["num_src", "num_dst"]) {
        let names = [side_name, "num_nodes", "n_nodes"];
        if let Some(name) = names.into_iter().find(|name| archive.has(name)) {
            *node_count = archive.read_sizes(name, 1)?[0];
        }
    }
    check_ids(&shape, &["src", "dst"], &ids)?;
    let weights = read_weights(archive, ids[0].len(), metadata)?;
    Ok(Contents::Edges(Entries::new(shape, ids, weights)))
}

/// Reads the array that is named as the weights. Without one, records the other per-edge arrays.
fn read_weights(
    archive: &mut Archive,
    edge_count: usize,
    metadata: &mut Metadata,
) -> Result<Option<Tensor<Dyn>>, ParseError> {
    let (mut weights, mut quantities, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
    for name in archive.unread.clone() {
        let header = archive.peek_member(&name, |source, _| Header::read(source));
        let is_per_edge = header.is_ok_and(|header| header.shape.first() == Some(&edge_count));
        match classify_name(name.as_bytes()) {
            // A model's weight matrix is often named `W`.
            Role::Weight if is_per_edge || name.len() > 1 => weights.push(name.clone()),
            Role::Metadata => continue,
            _ if !is_per_edge => continue,
            role if name == "data" || role == Role::Quantity && !name.starts_with("node") => {
                quantities.push(name.clone());
            }
            _ => {}
        }
        candidates.push(name);
    }
    let (([name], _) | ([], [name])) = (&weights[..], &quantities[..]) else {
        metadata.weight_candidates = candidates;
        return Ok(None);
    };
    let array = archive.read_member(name, npy::read)?;
    if array.shape().first() != Some(&edge_count) {
        bail!("{name} has shape {:?}, but there are {edge_count} edges", array.shape());
    }
    Ok(Some(array))
}

/// Reads a scalar flag such as `directed=False`.
pub(super) fn read_direction(archive: &mut Archive) -> Result<Direction, ParseError> {
    let mut declarations = Vec::new();
    for name in ["directed", "is_directed", "undirected", "is_undirected"] {
        if archive.has(name) {
            let flags = cast_to_f64(&archive.read_vector(name)?);
            let [flag] = *flags else { bail!("{name} has {} values; expected 1", flags.len()) };
            declarations.push((flag != 0.0) == name.ends_with("undirected"));
        }
    }
    Ok(Direction::from_declarations(&declarations))
}
