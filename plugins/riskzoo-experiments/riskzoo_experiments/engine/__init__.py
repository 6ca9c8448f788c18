"""Training a grid of models: in stacks, in parallel, and so that it can be resumed."""
