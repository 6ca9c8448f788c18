"""Self-contained HTML reports, and their plots as matplotlib figures."""

from riskzoo_core.assessment.layout import Table
from riskzoo_experiments.report.canvas import new_figure
from riskzoo_experiments.report.page import Section, write_page
from riskzoo_experiments.report.plots import figures
from riskzoo_experiments.report.sections import write_report

__all__ = ["Section", "Table", "figures", "new_figure", "write_page", "write_report"]
