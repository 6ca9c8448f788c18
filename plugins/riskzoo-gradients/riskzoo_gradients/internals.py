"""The private parts of torch that have no public counterpart, and whether this torch has them.

Without them, only the ordinary step is taken.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from torch import nn

_DISPATCH_MODE = "torch.utils._python_dispatch:TorchDispatchMode"
FLOP_FORMULAS = "torch.utils.flop_counter:flop_registry"
_OF_OPERATIONS = ("_schema", "is_view", "namespace", "overloadpacket")
_ALWAYS = (
    _DISPATCH_MODE,
    FLOP_FORMULAS,
    *(f"torch:ops.aten.mm.default.{name}" for name in _OF_OPERATIONS),
)
_FOR_REPLICAS = (
    "torch.nn.parallel:DistributedDataParallel._pre_forward",
    "torch.nn.parallel:DistributedDataParallel._post_forward",
)


def find(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return None


def first_missing(replicated: bool) -> str | None:
    """Name a part that this torch lacks."""
    if not hasattr(nn.Module(), "_buffers"):
        return "torch.nn.Module._buffers"
    wanted = _ALWAYS + _FOR_REPLICAS if replicated else _ALWAYS
    return next((name.replace(":", ".") for name in wanted if find(name) is None), None)


if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
else:
    TorchDispatchMode = find(_DISPATCH_MODE) or object
