"""Reading tables as people save them, and turning their rows into tensors."""
