"""Writing a boosted run as files that LightGBM loads without riskzoo."""
