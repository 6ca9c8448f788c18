"""Judging models under risks: intervals, comparisons and reports."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_assessment import options
    from riskzoo_assessment.assessing import assess
    from riskzoo_assessment.assessment import Assessment
    from riskzoo_assessment.display.layout import DisplayCell, DisplayTable, verdict_of
    from riskzoo_assessment.display.numerals import write_number
    from riskzoo_assessment.display.output import print_lists, print_records
    from riskzoo_assessment.display.text import text_table
    from riskzoo_assessment.display.units import in_units
    from riskzoo_assessment.gates.requirement import as_requirements
    from riskzoo_assessment.gates.wording import RequirementError, all_pass
    from riskzoo_assessment.goals import as_measure, goal_score
    from riskzoo_assessment.outcomes import About, Outcomes
    from riskzoo_assessment.records import Record, reason_of, record
    from riskzoo_assessment.report.canvas import COLOURS, finished, literal, new_figure, write_ticks
    from riskzoo_assessment.report.page import Section, Summary, write_page
    from riskzoo_assessment.report.plots import figures
    from riskzoo_assessment.report.review import Review
    from riskzoo_assessment.report.sections import review_sections
    from riskzoo_assessment.report.summary import summarise
    from riskzoo_assessment.scoring import of_predictions, of_probabilities
    from riskzoo_assessment.statistics.measures import Measure
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "COLOURS",
    "About",
    "Assessment",
    "DisplayCell",
    "DisplayTable",
    "Measure",
    "Outcomes",
    "Record",
    "RequirementError",
    "Review",
    "Section",
    "Summary",
    "all_pass",
    "as_measure",
    "as_requirements",
    "assess",
    "figures",
    "finished",
    "goal_score",
    "in_units",
    "literal",
    "new_figure",
    "of_predictions",
    "of_probabilities",
    "options",
    "print_lists",
    "print_records",
    "reason_of",
    "record",
    "review_sections",
    "summarise",
    "text_table",
    "verdict_of",
    "write_number",
    "write_page",
    "write_ticks",
]
