"""The built-in models of riskzoo."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_models.boosting.export.folder import export_lightgbm
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = ["export_lightgbm"]
