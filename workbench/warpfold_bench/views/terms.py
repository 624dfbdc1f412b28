"""What the words of a view mean, said once for the report and the explorer."""

TERMS = {
    "Peer": "Another library, such as CuPy or PyTorch, timed on the same inputs.",
    "Speed-up": "The fastest peer's time on that case, over this time. Above 1× is faster.",
    "Ceiling": "The time of a plain read of as many bytes, over this time. 100% is as fast as memory.",
    "Rival": "The fastest peer on that case; for a peer, the fastest other implementation.",
    "Lost": "The time beyond the ceiling's, or beyond the rival's if that is shorter.",
    "Error": "The largest error, over what the check allows. Above 1 is wrong.",
}
TRAITS = {
    "Traversal": "is the way in which the planner chose to walk the input.",
    "Limit": "is the part of the GPU that the estimate finds busiest.",
}
FILTER_EXAMPLES = {
    "var bf16 torch": "An op, a dtype, an implementation, a view or a status is matched exactly: max is not argmax.",
    "sum max": "Two names of one kind keep both.",
    "rows 4096": "Any other word must be in the case's name or label: whole if some row has it whole, else in part.",
    "failed peers": "Wrong, error, crashed or timeout; and every peer.",
    "shape=4096x64..1024 axes=-1": "The keys are op, dtype, shape, axes, view, impl, status and only.",
    "k=8": "A parameter is a key too.",
}
