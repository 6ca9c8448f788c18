"""The built-in risks of riskzoo."""
