//! How the axes of an expression's inputs become those of its result, for tracers and for `vmap`.

use kernels::Expression;
use kernels::graph::Selector;
use kernels_spec::expression::Node;

/// For each feature axis, the `(input, axis)` pairs that broadcast to it. With none its length is 1.
pub type Axes = Vec<Vec<(usize, usize)>>;

/// The axes of the result, and those of attention's score. Invalid shapes are left for the call to
/// report.
pub fn list_sources(
    expression: &Expression,
    selectors: &[Selector],
    ranks: &[usize],
) -> (Axes, Axes) {
    let (mut nodes, score_axes) = list_node_axes(expression, selectors, ranks);
    (nodes.pop().unwrap_or_default(), score_axes)
}

/// Broadcasting aligns last axes, so a batch axis that comes first needs padding in each operand of
/// lower rank. `None` if two uses of a node need different paddings, or the batch axis would be summed.
pub fn list_batch_paddings(
    expression: &Expression,
    selectors: &[Selector],
    ranks: &[usize],
) -> Option<Vec<usize>> {
    let (nodes, (axes, _)) = (expression.nodes(), list_node_axes(expression, selectors, ranks));
    let (mut node_paddings, mut paddings) = (vec![None; nodes.len()], vec![0; ranks.len()]);
    for (id, node) in nodes.iter().enumerate().rev() {
        let padding = node_paddings[id].unwrap_or(0);
        for (position, &argument) in node.arguments().iter().enumerate() {
            let missing_axes = match node {
                _ if matches!(nodes[argument], Node::Constant(_)) => continue,
                Node::Sum(_) | Node::Squeeze(_) if axes[argument].is_empty() => return None,
                Node::Attention(_) if position == 0 => 0,
                Node::Apply(..) | Node::Attention(_) => axes[id].len() - axes[argument].len(),
                _ => 0,
            };
            if *node_paddings[argument].get_or_insert(padding + missing_axes)
                != padding + missing_axes
            {
                return None;
            }
        }
        if let &Node::Operand(index) = node {
            *paddings.get_mut(index)? = padding;
        }
    }
    Some(paddings)
}

/// The axes of each node, and those of attention's score.
fn list_node_axes(
    expression: &Expression,
    selectors: &[Selector],
    ranks: &[usize],
) -> (Vec<Axes>, Axes) {
    let (mut nodes, mut score_axes) = (Vec::<Axes>::new(), Axes::new());
    for &node in expression.nodes() {
        let first_argument = node.arguments().first().map(|&id| nodes[id].clone());
        let mut axes = first_argument.unwrap_or_default();
        match node {
            Node::Operand(index) => {
                let selector = selectors.get(index).copied();
                let first_axis = usize::from(selector != Some(Selector::Shared));
                let rank = ranks.get(index).copied().unwrap_or(0);
                axes.extend((first_axis..rank).map(|axis| vec![(index, axis)]));
            }
            Node::Constant(_) | Node::Apply(..) => {}
            Node::Sum(_) => axes.last_mut().into_iter().for_each(Vec::clear),
            Node::Squeeze(_) => drop(axes.pop()),
            Node::Unsqueeze(_) => axes.push(Vec::new()),
            Node::Attention([_, value]) => {
                score_axes.clone_from(&axes);
                axes.resize(axes.len().max(nodes[value].len()), Vec::new());
            }
        }
        node.arguments().iter().skip(1).for_each(|&id| broadcast_axes(&mut axes, &nodes[id]));
        nodes.push(axes);
    }
    (nodes, score_axes)
}

fn broadcast_axes(axes: &mut Axes, other: &Axes) {
    axes.splice(..0, vec![Vec::new(); other.len().saturating_sub(axes.len())]);
    for (sources, other_sources) in axes.iter_mut().rev().zip(other.iter().rev()) {
        sources.extend(other_sources);
        sources.sort_unstable();
        sources.dedup();
    }
}
