"""Resuming the runs and checkpoints of release 0.1.0, under the defaults that they began with."""

import hashlib
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from riskzoo_core import Data, RiskzooError, registry
from riskzoo_functionals import intersect
from riskzoo_training.loading import as_bytes
from riskzoo_training.runs import Run
from riskzoo_training.settings import Settings


def dataset(data: Any) -> Any:
    """Ask a dataset that would give other rows today for those that it gave then."""
    found = registry.resolve(data, "datasets")
    if hasattr(found, "format_1"):
        found = copy(found)
        found.format_1 = True
    return found


def identity(wanted: Mapping[str, Any], saved: Mapping[str, Any], data: Data) -> dict[str, Any]:
    """Describe a run as format 1 did, whose fingerprint covered only the first split."""
    rows, digest = next(iter(data.splits.values())), hashlib.sha256()
    for values in (rows.inputs, rows.targets):
        if isinstance(values, Tensor):
            digest.update(as_bytes(values))
    if rows.groups:
        digest.update(intersect(rows.groups)[0].data)
    if (found := digest.hexdigest()[:16]) != saved["data_digest"]:
        raise RiskzooError(
            "Cannot resume: release 0.1.0 began this run on other rows, or read their file another "
            "way. If the data and options are unchanged, finish it with that release."
        )
    known = {key: value for key, value in wanted.items() if key in saved}
    return known | {"l2": wanted["l2"] or 0.0, "data_digest": found}


class _Settings(Settings):
    format_1 = True


def settings(given: Settings) -> Settings:
    """Leave out the default penalty and the held-out rows."""
    return replace(_Settings(**vars(given)), l2=given.l2 or 0.0, holdout=0.0)


def optimizer(spec: str, state: Mapping[str, Any]) -> str:
    """Return the optimizer that ``auto`` chose then, which was always a built-in one."""
    if spec != "auto":
        return spec
    entries = [e for e in registry.entries("optimizers") if e.distribution == "riskzoo-optimizers"]
    name = next(e.name for e in entries if e.loaded.__name__ == state["optimizer"]["method"])
    return registry.provided_by("riskzoo-optimizers", name)


def has_same_results(run: Run, data: Data) -> bool:
    """Stand in for a fingerprint of the other splits, by scoring them again."""
    predictor = replace(run.predictor, transform=data.transform)
    for name, rows in list(data.splits.items())[1:]:
        now, then = predictor.outcomes(rows).losses, run.outcomes.get(name)
        if then is None or now.shape != then.losses.shape:
            return False
        if not np.allclose(now, then.losses, 1e-3, 1e-3 * np.median(abs(now))):
            return False
    return len(data.splits) == len(run.outcomes)


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """Give a loop's state its present form."""
    if "risk" in state:
        return state
    # The built-in methods then follow an outlying loss as they did when the run began.
    if "method" in state["optimizer"] and "counters" in state["optimizer"]:
        state["optimizer"]["counters"]["format_1"] = True
    best = state["best"]
    if best is not None:
        score = min(state["scores"])
        epoch = state["scores"].index(score) + 1
        best = {"model": best, "risk": {}, "rank": [0, score], "epoch": epoch}
    return state | {"risk": {}, "best": best}
