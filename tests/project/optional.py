import re

import pytest

OPTIONAL = {"dask", "distributed", "lightning", "timm", "torchmetrics", "transformers", "trl"}


def skip_without_optional_libraries(code):
    for library in OPTIONAL:
        if re.search(rf"^\s*(from|import) (riskzoo_integrations\.)?{library}\b", code, re.M):
            pytest.importorskip(library)
