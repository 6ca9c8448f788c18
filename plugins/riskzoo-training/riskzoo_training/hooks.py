"""Adds ``train``, ``predict``, ``coefficients`` and ``wrong-labels`` to ``riskzoo``."""

from collections.abc import Callable

from riskzoo_core import hookimpl


@hookimpl
def riskzoo_commands() -> list[Callable[..., None]]:
    from riskzoo_training.commands.coefficients import coefficients
    from riskzoo_training.commands.predict import predict
    from riskzoo_training.commands.train import train
    from riskzoo_training.commands.wrong_labels import wrong_labels

    return [train, predict, coefficients, wrong_labels]
