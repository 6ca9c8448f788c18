"""Linear and boosted estimators under any risk, and a scorer for any estimator."""

from riskzoo_integrations.sklearn.boosted import BoostedRiskClassifier, BoostedRiskRegressor
from riskzoo_integrations.sklearn.estimators import RiskClassifier, RiskRegressor
from riskzoo_integrations.sklearn.scorer import risk_scorer

__all__ = [
    "BoostedRiskClassifier",
    "BoostedRiskRegressor",
    "RiskClassifier",
    "RiskRegressor",
    "risk_scorer",
]
