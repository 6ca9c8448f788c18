"""Solvers for linear models under convex spectral risks. They work in float64 on the CPU."""
