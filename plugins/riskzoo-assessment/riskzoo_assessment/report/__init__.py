"""Self-contained HTML reports, and their plots as matplotlib figures."""
