"""Building the model and the optimizer of a run from their specs."""

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from torch import nn

from riskzoo_core import registry
from riskzoo_core.arguments import construct
from riskzoo_core.discovery import cause
from riskzoo_core.errors import RiskzooError, UnsuitableError
from riskzoo_core.specs import parse_spec
from riskzoo_core.training.problem import Problem
from riskzoo_core.traits import traits_of


def model_factory(name: str) -> Any:
    """Return a registered model, or the user's own from ``module:Class``."""
    if ":" not in name:
        return registry.load(name, "models")
    # A console script, unlike python, does not look in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        factory = made = resolve_name(name)
        if inspect.isfunction(factory):
            made = inspect.get_annotations(factory, eval_str=True).get("return")
    except Exception as error:
        raise RiskzooError(f"Cannot import the model {name}: {cause(error)}") from error
    # The path may come from a stranger's run folder, which must not get to call os.system.
    if not (isinstance(made, type) and issubclass(made, nn.Module)):
        raise RiskzooError(
            f"{name} must be a subclass of nn.Module, or a function annotated '-> nn.Module'."
        )
    return factory


def build_model(spec: str, context: Mapping[str, Any]) -> nn.Module:
    name, given = parse_spec(spec)
    model: nn.Module = construct(name, model_factory(name), given, context)
    return model


def model_preprocessing(spec: str) -> Any:
    """Return what a model asks of its dataset: an image transform, ``"native"`` or None."""
    name, given = parse_spec(spec)
    preprocessing = getattr(model_factory(name), "preprocessing", None)
    return construct(name, preprocessing, given, {}) if callable(preprocessing) else preprocessing


class OptimizerPlan:
    """The optimizer for a problem, checked before any training starts."""

    def __init__(self, spec: str, problem: Problem) -> None:
        if not isinstance(spec, str):
            raise RiskzooError(f"optimizer must be a spec such as 'first_order', not {spec!r}.")
        self.name, self.given = parse_spec(spec)
        self.factory = registry.load(self.name, "optimizers")
        if hasattr(self.factory, "choose"):
            spec = construct(self.name, self.factory, self.given, {}).choose(problem)
            self.name, self.given = parse_spec(spec)
            self.factory = registry.load(self.name, "optimizers")
        self.spec = spec
        try:
            options = optimizer_options(self.factory, problem)
        except UnsuitableError as error:
            raise UnsuitableError(
                f"{self.name} does not suit {registry.spec_of(problem.risk)} here: {error} "
                f"These optimizers do: {', '.join(_suitable(problem))}."
            ) from error
        for key in self.given.keys() & options.keys():
            raise RiskzooError(f"{self.name} takes {key} from the risk and the data. Leave it out.")
        self.context = {"risk": problem.risk, "model": problem.model, "seed": problem.seed}
        self.context |= options

    def build(self, **context: Any) -> Any:
        return construct(self.name, self.factory, self.given, self.context | context)


def _suitable(problem: Problem) -> Iterator[str]:
    for name in registry.names("optimizers"):
        with suppress(Exception):
            optimizer_options(registry.load(name, "optimizers"), problem)
            yield name


def optimizer_options(factory: Any, problem: Problem) -> dict[str, Any]:
    """Return the constructor arguments that follow from a problem, or raise if it does not suit."""
    trainable = any(parameter.requires_grad for parameter in problem.model.parameters())
    if not (trainable or hasattr(factory, "solve") or hasattr(factory, "choose")):
        raise UnsuitableError("It needs a model with parameters to train.")
    if problem.step_options and hasattr(factory, "solve"):
        raise UnsuitableError(f"A solver has no use for {' or '.join(problem.step_options)}.")
    needed = problem.log_exposure is not None and hasattr(factory, "solve")
    if needed and "takes_exposure" not in traits_of(factory):
        raise UnsuitableError("It takes no exposure.")
    return dict(factory.options_for(problem)) if hasattr(factory, "options_for") else {}
