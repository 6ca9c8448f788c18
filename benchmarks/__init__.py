"""Side-by-side benchmarks. Run them with ``python -m benchmarks``."""
