"""Comparison of risks, reproduction of the paper and HTML reports for riskzoo."""
