"""Records as tables and sentences."""
