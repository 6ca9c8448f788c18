"""riskzoo for scikit-learn, torchmetrics, Lightning and transformers."""
