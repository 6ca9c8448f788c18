"""Gradient-boosted trees under any risk, on LightGBM."""
