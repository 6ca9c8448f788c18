"""Names that plugins supply to ``riskzoo_core``."""

from importlib import import_module
from pathlib import Path

import pytest

import riskzoo_core
from riskzoo_core import RiskzooError, lazy


@pytest.fixture
def without_assessment(monkeypatch):
    entries = [e for e in lazy.installed_entries()[0] if e.distribution != "riskzoo-assessment"]
    monkeypatch.setattr(lazy, "installed_entries", lambda: (entries, []))
    monkeypatch.delitem(vars(riskzoo_core), "assess", raising=False)


def test_a_missing_name_says_what_to_install(without_assessment):
    with pytest.raises(ImportError, match="riskzoo-assessment") as caught:
        from riskzoo_core import assess  # noqa: F401
    assert isinstance(caught.value, RiskzooError)


def test_only_installed_names_are_listed(without_assessment):
    assert "assess" not in dir(riskzoo_core)
    assert "backward" in dir(riskzoo_core)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(riskzoo_core, "nothing")


def test_editors_see_the_object_that_loads():
    for name, package in lazy._imports_in(Path(lazy.__file__).parent / "supplied.pyi").items():
        assert getattr(riskzoo_core, name) is getattr(import_module(package), name)
