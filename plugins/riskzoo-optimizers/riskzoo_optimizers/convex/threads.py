"""Keeping the threads of torch and SciPy out of the way of NumPy's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from riskzoo_optimizers.convex.arrays import Floats


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Leave the cores to NumPy's matrix products, which torch's waiting threads would slow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def run_lbfgs(
    function: Callable[[Floats], tuple[float, Floats]], start: Floats, options: dict[str, Any]
) -> Any:
    """Minimise a function that returns its value and its gradient.

    SciPy and NumPy each bring a linear algebra library whose threads spin while they wait, so
    taking turns slows both. Only the function, which does the real work, gets several threads.
    """
    # Importing the optimizer is slow, and loads SciPy's library, which must come first.
    from scipy.optimize import minimize

    libraries = _libraries()
    threads = min((each["num_threads"] for each in libraries.info()), default=1)

    def with_threads(point: Floats) -> tuple[float, Floats]:
        with libraries.limit(limits=threads):
            return function(point)

    with libraries.limit(limits=1):
        return minimize(with_threads, start, jac=True, method="L-BFGS-B", options=options)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
