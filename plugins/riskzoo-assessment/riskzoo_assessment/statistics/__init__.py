"""Estimates, intervals and bounds. They know nothing of wording or layout."""
