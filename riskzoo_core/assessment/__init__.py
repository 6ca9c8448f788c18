"""Assessment: risks of fixed losses, with intervals, comparisons and groups."""
