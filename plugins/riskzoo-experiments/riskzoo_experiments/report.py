"""Figures of assessments and of trained models."""

from riskzoo_assessment import figures

__all__ = ["figures"]
