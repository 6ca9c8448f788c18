from importlib import import_module


def everything(rank, count):
    """Run each framework's checks in one pair of processes, as their imports are slow."""
    for name in ("metric", "transformers", "trl", "lightning"):
        import_module(f"integrations.{name}_checks").in_two_processes(rank)
