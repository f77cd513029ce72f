// Reduces the inner axis, such as along rows. A group is one output, and the threads of a
// ThreadGroup read adjacent elements of it.

KERNEL(Args, BLOCK_SIZE, 4) {
    const Task task(args);
    const Strided locator = {args.output_axes.offset(task.group), args.reduced_axes};
    const Range range = {task.group, task.begin, task.end};
    const Accumulator thread_acc =
        reduce_range(args.input, locator, args.is_vectorized, range, args.thread_group);
    const Accumulator acc = args.thread_group.reduce_group(thread_acc);
    if (task.exists && args.thread_group.rank() == 0) task.store_accumulator(args, task.group, acc);
}
