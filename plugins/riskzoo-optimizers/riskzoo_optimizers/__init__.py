"""The built-in optimizers and solvers of riskzoo."""
