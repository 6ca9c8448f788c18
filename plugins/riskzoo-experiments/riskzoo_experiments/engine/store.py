"""Keeping finished cells, each as a run folder named after all that decided it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
from numpy.typing import NDArray
from torch import Tensor, uint8

from riskzoo_core import Data, RiskzooError, Split
from riskzoo_experiments.engine.cell import Cell
from riskzoo_training import Run, load_run


class Store:
    """A folder of finished cells. Other data or settings give another name, so none goes stale."""

    def __init__(self, folder: Path, reuse: bool = True) -> None:
        self.folder, self.reuse = folder, reuse
        self._digests: dict[int, tuple[Data, str]] = {}

    def get(self, cell: Cell) -> Run | None:
        """Return the cell's run, or None if it is yet to be trained or its files are damaged."""
        if not self.reuse or not (path := self._path(cell)).exists():
            return None
        model = cell.fresh_model()
        try:
            run = load_run(path, None if isinstance(model, str) else model)
        except RiskzooError:
            return None
        run.predictor = replace(run.predictor, transform=cell.data.transform)
        return run

    def put(self, cell: Cell, run: Run) -> None:
        """Write the run whole or not at all."""
        run.save(self._path(cell), overwrite=True)

    def _path(self, cell: Cell) -> Path:
        config = cell.config() | {"device": None, "confidence": None}
        if not isinstance(cell.model, str):
            weights = [_bytes(values) for values in cell.model.state_dict().values()]
            config["model"] = repr(cell.model), joblib.hash(weights)
        return self.folder / str(joblib.hash(repr([config, cell.splits, self._digest(cell.data)])))

    def _digest(self, data: Data) -> str:
        if id(data) not in self._digests:
            columns = {name: _columns(rows) for name, rows in data.splits.items()}
            # Holding the data keeps its id from being reused.
            self._digests[id(data)] = data, joblib.hash([columns, list(data.classes or ())])
        return self._digests[id(data)][1]


def _columns(rows: Split) -> list[NDArray[Any]]:
    """Files that are read on demand are known by their ids, without opening them."""
    tensors = [part for part in (rows.inputs, rows.targets) if isinstance(part, Tensor)]
    labels = [part for part in (rows.ids, rows.clusters, *rows.groups.values()) if part is not None]
    return [*map(_bytes, tensors), *(part.astype(str) for part in labels)]


def _bytes(values: Tensor) -> NDArray[Any]:
    """A tensor's own pickle holds its address, which differs from one process to the next."""
    return values.detach().cpu().reshape(-1).view(uint8).numpy()
