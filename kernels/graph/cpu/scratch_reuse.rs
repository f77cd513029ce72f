//! Lets the intermediate values of a long pass share scratch rows, so that fewer leave the cache.

#![forbid(unsafe_code)]

use crate::graph::program::{Pass, Target};

/// A shorter pass has too few intermediate values to repay the analysis.
const MIN_STEP_COUNT: usize = 12;

/// For each binding of `pass`, the earlier one whose scratch rows it takes over, if there is one. It
/// is empty for a short pass.
#[inline]
pub fn find_scratch_donors(pass: &Pass) -> Vec<Option<usize>> {
    if pass.steps.len() < MIN_STEP_COUNT {
        return Vec::new();
    }
    let mut last_uses = vec![0; pass.bindings.len()];
    for (step_index, step) in pass.steps.iter().enumerate() {
        step.expr.operands().iter().for_each(|operand| last_uses[operand.index()] = step_index);
    }
    let (mut donors, mut unshared) = (vec![None; pass.bindings.len()], Vec::<usize>::new());
    for (step_index, step) in pass.steps.iter().enumerate() {
        let Target::Write(value) = step.target else { continue };
        if pass.binding(value).array.is_some() {
            continue;
        }
        // An operand of this step is still live, since a loop's output must not alias one.
        let is_free = |&index: &usize| {
            last_uses[index] < step_index
                && pass.bindings[index].width() == pass.binding(value).width()
        };
        donors[value.index()] =
            unshared.iter().rposition(is_free).map(|position| unshared.remove(position));
        unshared.push(value.index());
    }
    donors
}
