"""The parts of :func:`riskzoo_core.backward`."""
