from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskzoo_core import RiskzooError
from riskzoo_core.arguments import construct
from riskzoo_core.specs import format_spec, parse_spec


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("mean", ("mean", {})),
        (" cvar: alpha = 0.1 ", ("cvar", {"alpha": "0.1"})),
        ("dist-name/cvar:alpha=1e-3", ("dist-name/cvar", {"alpha": "1e-3"})),
        ("pkg.nets:Net", ("pkg.nets:Net", {})),
        ("pkg.nets:Net:width=3", ("pkg.nets:Net", {"width": "3"})),
        ("a:b=(c:d=1,e=2),f=[1,[2,3]]", ("a", {"b": "c:d=1,e=2", "f": ["1", ["2", "3"]]})),
        (r"folder:root=C:\images", ("folder", {"root": r"C:\images"})),
    ],
)
def test_parsing(spec, expected):
    assert parse_spec(spec) == expected


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("", "Cannot read"),
        ("cvar:0.1", "key=value"),
        ("cvar:alpha=0.1,alpha=0.2", "twice"),
        ("mlp:hidden=[1,2", "brackets"),
        ("mlp:hidden=" + "[" * 5000, "at most 20"),
    ],
    ids=range(5),
)
def test_malformed_specs_name_the_cause(spec, cause):
    with pytest.raises(RiskzooError, match=cause):
        parse_spec(spec)


def component(
    rate: float = 0.0,
    count: int = 0,
    on: bool = False,
    widths: tuple[int, ...] = (),
    label: str = "",
    mode: Literal["a", "b"] = "a",
    root: Path | None = None,
    untyped=None,
):
    return locals()


@given(
    st.floats(allow_nan=False), st.integers(), st.booleans(), st.lists(st.integers(), max_size=4)
)
def test_values_survive_a_spec(rate, count, on, widths):
    values = {"rate": rate, "count": count, "on": on, "widths": tuple(widths), "label": "a,b"}
    name, given = parse_spec(format_spec("x", values))
    assert construct(name, component, given, {}).items() >= values.items()


def test_annotations_decide_the_type():
    given = {"rate": "1e-3", "label": "007", "widths": "8", "root": "none", "untyped": "2.5"}
    expected = {"rate": 0.001, "label": "007", "widths": (8,), "root": None, "untyped": 2.5}
    assert construct("x", component, given, {}).items() >= expected.items()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rate": "ten"}, "rate must be a number, not 'ten'"),
        ({"count": "1.5"}, "whole number"),
        ({"on": "maybe"}, "true or false"),
        ({"mode": "c"}, "one of a, b"),
        ({"rat": "1"}, "Did you mean 'rate'"),
    ],
)
def test_bad_values_name_the_parameter(given, cause):
    with pytest.raises(RiskzooError, match=cause):
        construct("x", component, given, {})
