//! Parallel loops over coarse tasks. They take trait objects, so that rayon's scheduler is compiled
//! once and not for each closure.

/// Runs both closures, in parallel if a thread is idle.
pub fn join(left: &mut (dyn FnMut() + Send), right: &mut (dyn FnMut() + Send)) {
    rayon::join(left, right);
}

/// Runs `task` on each item, with the item's index.
pub fn for_each<T: Send>(items: &mut [T], task: &(dyn Fn(usize, &mut T) + Sync)) {
    bisect(items, 0, task);
}

/// The result of `task` for each index below `task_count`, in order.
pub fn map<T: Send>(
    task_count: usize,
    task: &(dyn Fn(usize) -> T + Sync),
) -> impl Iterator<Item = T> + use<T> {
    let mut results = Vec::new();
    results.resize_with(task_count, || None);
    for_each(&mut results, &|index, result| *result = Some(task(index)));
    results.into_iter().map(|result| result.expect("`for_each` visits every item"))
}

fn bisect<T: Send>(items: &mut [T], first_index: usize, task: &(dyn Fn(usize, &mut T) + Sync)) {
    match items {
        [] => {}
        [item] => task(first_index, item),
        _ => {
            let middle = items.len() / 2;
            let (left, right) = items.split_at_mut(middle);
            join(&mut || bisect(left, first_index, task), &mut || {
                bisect(right, first_index + middle, task)
            });
        }
    }
}

#[test]
fn map_returns_results_in_index_order() {
    for task_count in [0, 1, 2, 37] {
        assert!(map(task_count, &|index| index).eq(0..task_count), "{task_count}");
    }
}
