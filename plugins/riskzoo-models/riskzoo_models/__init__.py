"""The built-in models of riskzoo."""
