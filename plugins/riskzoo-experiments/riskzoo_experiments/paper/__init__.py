"""The experiments of RiskyZoo (Wong et al., 2022), redone."""
