"""Per-example losses. Each maps a batch of outputs and targets to one loss a row."""
