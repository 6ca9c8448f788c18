"""The paper's experiments as grids for the engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from riskzoo_core import Data, construct, read_config, registry
from riskzoo_experiments.engine.trial import Trial
from riskzoo_training import Settings, load_data


class ModelKey(NamedTuple):
    """Where a model stands in a study."""

    noise: float | None
    row: str
    seed: int


@dataclass(frozen=True, eq=False)
class Study:
    """One entry of ``studies.yaml``.

    Attributes:
        data: A dataset spec, or one for each noise level.
        training, protocol: Fields of the training settings. The first wins.
        figures: The paper's number for each kind of figure that it shows of this study.
    """

    name: str
    title: str
    data: Mapping[str, str] | Any
    risks: Mapping[str, str]
    training: Mapping[str, Any]
    protocol: Mapping[str, Any] = field(default_factory=dict)
    rows: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    tables: tuple[int, ...] = ()
    figures: Mapping[str, str] = field(default_factory=dict)
    shifts: tuple[str, ...] = ()
    model: str = "linear"
    seeds: int = 5

    @property
    def datasets(self) -> dict[float | None, str]:
        """The spec for each noise level, or for None where the study has none."""
        if isinstance(self.data, str):
            return {None: self.data}
        return {float(noise): spec for noise, spec in self.data.items()}

    @property
    def trained(self) -> Mapping[str, Mapping[str, str]]:
        """The risk, optimizer or model of each row."""
        return self.rows or {name: {"risk": name} for name in self.risks}

    def changed(self, data: str | None, model: str | None, **training: Any) -> Study:
        """Return the study with those parts replaced that are not None."""
        given = {key: value for key, value in training.items() if value is not None}
        study = replace(self, training={**self.training, **given}, model=model or self.model)
        if model and any("model" in row for row in self.rows.values()):
            study = replace(study, rows={model: {}})
        if data:
            same = data if isinstance(self.data, str) else dict.fromkeys(self.data, data)
            study = replace(study, data=same)
        return study

    def trials(self, first_seed: int) -> Iterator[tuple[ModelKey, Trial]]:
        """Give every model to train. Each seed draws its own rows and first weights."""
        settings: Settings = construct(self.name, Settings, {**self.protocol, **self.training}, {})
        seeds = range(first_seed, first_seed + self.seeds)
        for (noise, spec), seed in product(self.datasets.items(), seeds):
            seeded = replace(settings, seed=seed)
            loaded: dict[str, Data] = {}
            for name, row in self.trained.items():
                model = row.get("model", self.model)
                if model not in loaded:
                    loaded[model] = load_data(spec, model, self.shifts, None, seed)
                trial = Trial(
                    loaded[model],
                    registry.as_risk(self.risks[row.get("risk", "expected")]),
                    row.get("optimizer", "first_order"),
                    model,
                    seeded,
                    ("train", "test") if settings.epochs else ("test",),
                    {"data": spec, "shifts": list(self.shifts), "validation": None},
                )
                yield ModelKey(noise, name, seed), trial


@cache
def studies() -> list[Study]:
    """Return the studies that ship with the package."""
    entries = read_config(Path(__file__).with_name("studies.yaml"))
    return [construct(name, Study, entry, {"name": name}) for name, entry in entries.items()]
