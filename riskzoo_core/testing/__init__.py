"""Conformance checks for components, which ``riskzoo check`` runs too.

Each check tests one promise, and the traits that a component declares choose which apply::

    @pytest.mark.parametrize("check", checks_for("my_risk:c=0.2"), ids=str)
    def test_conformance(check):
        check()
"""

from riskzoo_core.testing.suite import Check, checks_for

__all__ = ["Check", "checks_for"]
