"""The built-in risks and per-example losses."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_functionals.arguments import number
    from riskzoo_functionals.group_labels import MAX_GROUPS, intersect, members, numbered, separate
    from riskzoo_functionals.grouped import group_codes
    from riskzoo_functionals.losses.choice import choose_loss
    from riskzoo_functionals.losses.derivatives import loss_derivatives
    from riskzoo_functionals.losses.links import (
        WithExposure,
        as_outputs,
        as_predictions,
        log_exposure,
        loss_of_predictions,
        require_log_link,
        unsuitable_rows,
    )
    from riskzoo_functionals.recognition import cvar_level, is_mean
    from riskzoo_functionals.repeats import repeat_counts
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "MAX_GROUPS",
    "WithExposure",
    "as_outputs",
    "as_predictions",
    "choose_loss",
    "cvar_level",
    "group_codes",
    "intersect",
    "is_mean",
    "log_exposure",
    "loss_derivatives",
    "loss_of_predictions",
    "members",
    "number",
    "numbered",
    "repeat_counts",
    "require_log_link",
    "separate",
    "unsuitable_rows",
]
