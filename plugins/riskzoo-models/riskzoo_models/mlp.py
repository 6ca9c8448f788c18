"""The multilayer perceptron."""

from itertools import pairwise

from torch import nn

from riskzoo_core import RiskzooError
from riskzoo_tables import SparseLinear

MAX_WEIGHTS = 10**9


class MLP(nn.Sequential):
    """A fully connected network with ReLU activations.

    ``hidden`` gives the width of each layer, as in ``mlp:hidden=[256,128],dropout=0.1``. Images
    are flattened.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        hidden: tuple[int, ...] = (64, 64),
        dropout: float = 0.0,
        sparse_features: int = 0,
    ) -> None:
        widths = [in_features, hidden] if isinstance(hidden, int) else [in_features, *hidden]
        if min(widths) < 1:
            raise RiskzooError(f"mlp: hidden must hold widths of at least 1, not {hidden}.")
        if sum(a * b for a, b in pairwise([*widths, out_features])) > MAX_WEIGHTS:
            raise RiskzooError(f"mlp: hidden={hidden} makes more than {MAX_WEIGHTS:,} weights.")
        if not 0 <= dropout < 1:
            raise RiskzooError(f"mlp: dropout must be in [0, 1), not {dropout}.")
        first, *others = pairwise([*widths, out_features])
        layers: list[nn.Module] = [nn.Flatten(), SparseLinear(*first, sparse_features)]
        for before, after in others:
            layers += [nn.ReLU(), *[nn.Dropout(dropout)] * bool(dropout), nn.Linear(before, after)]
        super().__init__(*layers)
        self.sparse_features = sparse_features
