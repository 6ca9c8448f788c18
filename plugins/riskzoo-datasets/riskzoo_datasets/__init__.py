"""The built-in datasets and shifts of riskzoo."""
