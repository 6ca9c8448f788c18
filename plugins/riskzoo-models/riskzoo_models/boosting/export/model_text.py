"""A stage as one model in LightGBM's text format: its boosters, trend, effects and constant."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np

from riskzoo_models.boosting.trees import Array, Stage, directions
from riskzoo_models.boosting.trend import LIMIT

Tree = dict[str, str]
Term = tuple[Tree, Array]
"""A tree, and how much of its value goes to each output."""

_VALUES = ("leaf_value", "internal_value", "leaf_const", "leaf_coeff")
_MISSING_GOES_RIGHT, _MISSING_GOES_LEFT = 8, 10


def terms_of(stage: Stage, columns: Sequence[int]) -> Iterator[Term]:
    """Give trees that add up to a stage, whose inputs stand in these columns of the file."""
    along = directions(len(stage.start))
    yield line(), stage.start
    if trend := stage.trend:
        constant, *slopes = np.array(trend.slopes) @ along
        yield line(), constant
        for column, *shape, slope in zip(
            trend.columns, trend.centers, trend.scales, slopes, strict=True
        ):
            yield _ramp(columns[column], *shape), slope
    for column, effects in stage.effects.items():
        for values, direction in zip(effects.T, along, strict=True):
            yield _lookup(columns[column], values), direction
    for text in stage.boosters:
        for number, block in enumerate(re.findall(r"^Tree=\d+\n(.*?)\n\n", text, re.M | re.S)):
            tree = dict(row.split("=") for row in block.splitlines())
            tree["split_feature"] = _list(*(columns[int(i)] for i in tree["split_feature"].split()))
            yield tree, along[number % len(along)] / len(stage.boosters)


def line(column: int | None = None) -> Tree:
    """Return a tree of one leaf, which gives a column's value, or else 1."""
    tree = {"num_leaves": "1", "num_cat": "0", "leaf_value": "1"}
    if column is None:
        return tree
    branches = dict.fromkeys(["split_feature", "threshold", "left_child", "right_child"], "")
    slope = {"num_features": "1", "leaf_features": str(column), "leaf_coeff": "1"}
    return tree | branches | slope | {"is_linear": "1", "leaf_value": "0", "leaf_const": "0"}


def _ramp(column: int, center: float, scale: float) -> Tree:
    """Return a column of a trend's design: linear in the middle, flat beyond, and 0 if missing."""
    return line(column) | {
        "num_leaves": "3",
        "split_feature": _list(column, column),
        "threshold": _list(center - LIMIT * scale, center + LIMIT * scale),
        "decision_type": _list(_MISSING_GOES_RIGHT, _MISSING_GOES_LEFT),
        "left_child": "-1 -2",
        "right_child": "1 -3",
        "leaf_value": _list(-LIMIT, 0, LIMIT),
        "leaf_const": _list(-LIMIT, -center / scale, LIMIT),
        "num_features": "0 1 0",
        "leaf_coeff": _list(1 / scale),
    }


def _lookup(column: int, values: Array) -> Tree:
    """Return a balanced tree with a leaf for each code. A missing one gets the last value."""
    splits: list[list[float]] = []

    def node(low: int, high: int) -> int:
        if high - low == 1:
            return ~low
        number, middle = len(splits), (low + high) // 2
        splits.append([middle - 0.5])
        splits[number] += [node(low, middle), node(middle, high)]
        return number

    node(0, len(values))
    thresholds, left, right = zip(*splits, strict=True)
    return line() | {
        "num_leaves": str(len(values)),
        "split_feature": _list(*[column] * len(splits)),
        "threshold": _list(*thresholds),
        "decision_type": _list(*[_MISSING_GOES_RIGHT] * len(splits)),
        "left_child": _list(*left),
        "right_child": _list(*right),
        "leaf_value": _list(*values.tolist()),
    }


def model_text(terms: Sequence[Term], names: Sequence[str], objective: str) -> str:
    """Write a model. LightGBM deals trees to the outputs in turn, so each gets equally many."""
    width, nothing = len(terms[0][1]), _times(line(), 0)
    by_output = [
        [_times(tree, shares[output]) for tree, shares in terms if shares[output]] or [nothing]
        for output in range(width)
    ]
    header = {
        "version": "v4",
        "num_class": str(width),
        "num_tree_per_iteration": str(width),
        "label_index": "0",
        "max_feature_idx": str(len(names) - 1),
        "objective": objective,
        "feature_names": _list(*(re.sub(r"\W", "_", name) for name in names)),
        "feature_infos": _list(*["none"] * len(names)),
    }
    trees = chain.from_iterable(zip_longest(*by_output, fillvalue=nothing))
    blocks = [f"Tree={number}\n{_rows(tree)}\n" for number, tree in enumerate(trees)]
    return "\n".join([f"tree\n{_rows(header)}", *blocks, "end of trees\n"])


def _times(tree: Tree, factor: float) -> Tree:
    values = {key: np.array(tree[key].split(), float) * factor for key in _VALUES if key in tree}
    return tree | {key: _list(*each.tolist()) for key, each in values.items()}


def _list(*values: object) -> str:
    return " ".join(map(str, values))


def _rows(fields: dict[str, str]) -> str:
    return "".join(f"{key}={value}\n" for key, value in fields.items())
