"""Training on a risk with the transformers ``Trainer``."""

from riskzoo_integrations.transformers.trainer import RiskTrainer

__all__ = ["RiskTrainer"]
