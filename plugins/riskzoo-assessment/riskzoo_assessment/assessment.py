"""What ``assess`` returns: the results, with their segments, gates and wording."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import chain
from textwrap import wrap

import numpy as np

from riskzoo_assessment.display.conclusions import (
    candidate,
    conclusions,
    group_name,
    leading_metrics,
    phrase_of,
)
from riskzoo_assessment.display.layout import DisplayTable, tables_of
from riskzoo_assessment.display.notes import notes
from riskzoo_assessment.gates.judging import judge
from riskzoo_assessment.gates.requirement import as_requirements
from riskzoo_assessment.gates.wording import RequirementError, all_pass, gate_line, gates_heading
from riskzoo_assessment.goals import Goal, as_measure
from riskzoo_assessment.records import Record
from riskzoo_assessment.result import Results
from riskzoo_assessment.segments.wording import segment_lists
from riskzoo_assessment.statistics.measures import Measure
from riskzoo_assessment.statistics.risks import built_in
from riskzoo_assessment.statistics.sample import two_values
from riskzoo_core import RiskzooError, printable


class Assessment(Results):
    """Results that display as tables and conclusions."""

    def conclusions(self) -> list[str]:
        """Say in plain words which model's tail is better, and who is in that tail."""
        return conclusions(self)

    def notes(self) -> list[str]:
        """Say what a reader must know: the positive class, the weights, any groups left out."""
        return notes(self)

    def segments(self, risk: Goal | None = None, model: str | None = None) -> list[Record]:
        """Return the confirmed segments where a model does worst, the worst first.

        Those where it is worse than the baseline follow, and have the key ``versus``.

        Args:
            risk: A risk or a metric; by default the one that leads the conclusions.
            model: By default the best by that measure, other than the baseline.
        """
        # The search imports pandas, which an assessment of plain arrays does not need.
        from riskzoo_assessment.segments.records import segment_records

        features, measure = self.of(model).features, self._segment_measure(risk)
        if features is None:
            raise RiskzooError("Segments need the rows' other columns. Pass features= to assess.")
        others = [name for name in self.outcomes if name != self.baseline]
        if model is None and risk is not None and len(others) > 1:
            model = min(others, key=lambda name: measure.score(self.outcomes[name]))
        elif model is None:
            model = candidate(self)
        key = measure.name if risk is None or isinstance(risk, str) else object(), model
        if key not in self._found:
            given = self.outcomes, model, self.baseline, self.confidence or 0.95, self.split
            with np.errstate(all="ignore"):
                self._found[key] = segment_records(measure, features, *given)
        return list(map(dict, self._found[key]))

    def gates(self, requirements: Iterable[str] | str | None = None) -> list[Record]:
        """Return a record for each requirement and model, whose ``status`` says if it passes.

        >>> from riskzoo_core import assess
        >>> assess(range(1000)).gates(["mean<=600", "mean<=510", "mean<=400"])[1]["status"]
        'undecided'
        """
        parsed = as_requirements(self.requirements if requirements is None else requirements)
        if (key := frozenset(enumerate(each.text for each in parsed))) not in self._found:
            given = self.outcomes, self.baseline, self.confidence or 0.95, self.split
            self._found[key] = judge(parsed, *given, self.max_loss, self.is_own_baseline)
        return list(map(dict, self._found[key]))

    def require(self, requirements: Iterable[str] | str) -> None:
        """Raise ``RequirementError``, an ``AssertionError``, unless every requirement passes."""
        gates = self.gates(requirements)
        if not gates:
            raise RiskzooError("Give at least one requirement, such as 'cvar:alpha=0.1<=3.5'.")
        if not all_pass(gates):
            ((heading, lines),) = self.gates_in_words(gates)
            raise RequirementError(printable("\n".join([heading, *lines])), gates)

    def segments_in_words(self) -> list[tuple[str, list[str]]]:
        """Return headings with a line for each segment; nothing if there are no features."""
        if self.of().features is None:
            return []
        return segment_lists(self.segments(), phrase_of(self._segment_measure(None), self))

    def gates_in_words(self, gates: Sequence[Record]) -> list[tuple[str, list[str]]]:
        """Return a heading with a line for each of the gates; nothing if there are none."""
        lines = []
        for row in gates:
            subject = phrase_of(as_measure(row["measure"]), self)
            if len(self.outcomes) > 1:
                subject += f" of {row['model']}"
            where = "" if row["group"] is None else f"for {group_name(row['group'], self)}, "
            lines.append(gate_line(row, where + subject))
        return [(gates_heading(gates, self.confidence or 0.95), lines)] if gates else []

    def _segment_measure(self, risk: Goal | None) -> Measure:
        if risk is not None:
            if (measure := as_measure(risk)).needs_groups:
                raise RiskzooError(f"{measure.name} is taken across groups, so it has no segments.")
            return measure
        # Among losses of two values, the tail holds only the larger wherever that is common.
        flat = two_values(self.of().losses) is not None
        usable = (m for m in leading_metrics(self) if not (flat and m.tail_fraction < 1))
        return next((m for m in usable if not m.needs_groups), as_measure(built_in("mean")))

    def tables(self, brief: bool = True) -> tuple[list[DisplayTable], list[DisplayTable]]:
        """Return the tables of all rows and those of the groups."""
        return tables_of(self._records, {m.name: m.label for m in self.metrics}, brief)

    def __repr__(self) -> str:
        from riskzoo_assessment.display.text import as_lines

        lines = as_lines([*chain(*self.tables())], self.confidence, 80)
        remarks = [line for note in self.notes() for line in wrap(printable(note), 80)]
        return "\n".join([*(line.plain for line in lines), *remarks])

    def _repr_html_(self) -> str:
        words = "".join(f"<p>{escape(sentence)}</p>" for sentence in self.conclusions())
        tables = "".join(table.to_html() for table in chain(*self.tables()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{words}{tables}</div>'
