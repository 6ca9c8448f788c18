"""``riskzoo evaluate``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from riskzoo_assessment import options as report_options
from riskzoo_assessment.display.output import (
    print_csv,
    print_lists,
    print_paragraphs,
    print_records,
)
from riskzoo_core import RiskzooError, options, tell
from riskzoo_tables import options as table_options


def evaluate(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="SOURCE...", help="Run folders, or files of losses, scores or predictions."
        ),
    ],
    risk: Annotated[
        list[str] | None,
        Option(
            "--risk",
            "--metric",
            metavar="SPEC",
            help="A risk, or a metric such as auc or recall; repeatable [default: mean, "
            "cvar:alpha=0.1 and, for classes, accuracy].",
        ),
    ] = None,
    loss_column: Annotated[
        list[str] | None, Option(metavar="COL", help="A column of losses; one for each model.")
    ] = None,
    score_column: Annotated[
        list[str] | None, Option(metavar="COL", help="The same for scores, where higher is better.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The column of true values.")] = None,
    prediction: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A model's column, or the stem of its COL_<class> columns."),
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What predictions are: numbers, rates, labels, probabilities, logits.",
        ),
    ] = None,
    positive: Annotated[
        str | None,
        Option(metavar="LABEL", help="The class that recall, or a single column, is about."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="X", help="Predict the positive class from this probability.")
    ] = None,
    loss: options.Loss = None,
    weight: table_options.Weight = None,
    exposure: table_options.Exposure = None,
    group: table_options.Groups = None,
    separate_groups: Annotated[
        bool, Option("--separate-groups", help="Take each --group by itself, so groups overlap.")
    ] = False,
    min_group_size: Annotated[
        int, Option(metavar="N", min=1, help="Leave out smaller groups.")
    ] = 1,
    drop: Annotated[
        list[str] | None, Option(metavar="COL", help="Keep this column out of the segments.")
    ] = None,
    id_column: table_options.Id = None,
    cluster: table_options.Cluster = None,
    data: Annotated[
        Path | None,
        Option(metavar="FILE", help="A labelled table to score runs on, or to join to the files."),
    ] = None,
    encoding: table_options.Encoding = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split of a run.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The model to compare with [default: the first].")
    ] = None,
    confidence: Annotated[float, Option(metavar="X", help="The intervals' level.")] = 0.95,
    max_loss: Annotated[
        float | None,
        Option(metavar="X", help="Give distribution-free upper bounds; no loss can exceed X."),
    ] = None,
    require: report_options.Require = None,
    report: report_options.Report = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    as_csv: Annotated[bool, Option("--csv", help="Print the records as CSV.")] = False,
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Judge runs, losses, scores or predictions, with intervals and paired differences."""
    if as_csv and as_json:
        raise RiskzooError("Choose one of --csv and --json.")
    report_options.require_free_report(report, overwrite)
    from riskzoo_assessment.display.conclusions import findings
    from riskzoo_assessment.gates.requirement import as_requirements
    from riskzoo_assessment.gates.wording import all_pass
    from riskzoo_assessment.goals import as_measures
    from riskzoo_assessment.result import leading, write_report
    from riskzoo_assessment.sources.reading import assess_sources
    from riskzoo_assessment.sources.tabular import Roles
    from riskzoo_gradients import choose_device, launch

    # A misspelt risk is named before a large file is read.
    if risk:
        as_measures(risk)
    as_requirements(require or ())
    roles = Roles(
        losses=loss_column or (),
        scores=score_column or (),
        target=target,
        predictions=prediction or (),
        kind=kind,
        positive=positive,
        loss=loss,
        groups=group or (),
        cluster=cluster,
        id=id_column,
        weight=weight,
        exposure=exposure,
        dropped=drop or (),
    )
    with launch.processes(choose_device(device)):
        found = assess_sources(
            sources,
            roles,
            tell,
            data,
            split,
            device,
            encoding,
            risks=risk or None,
            baseline=baseline,
            confidence=confidence,
            max_loss=max_loss,
            threshold=threshold,
            separate_groups=separate_groups,
            min_group_size=min_group_size,
        )
        main = leading(found)
        # Runs that share no rows are assessed apart, and findings would not say whose they are.
        together = sum(each.split == main.split for each in found) == 1
        if require and not together:
            raise RiskzooError("--require needs the runs on the same rows. Add --data.")
        if require and main.split == "train" and split is None:
            raise RiskzooError("--require needs rows that the run did not train on. Add --data.")
        place = found.index(main)
        found[place] = main = replace(main, requirements=require or ())
        gates = main.gates()
        if report:
            launch.on_first(lambda: write_report(found, report))
    records = [row for assessment in found for row in assessment.records()]
    for_programs = as_csv or as_json
    if for_programs:
        searched = together and main.of().features is not None
        records += (main.segments() if searched else []) + gates
    if as_csv:
        print_csv(records)
    else:
        print_records(records, as_json, confidence)
    if for_programs:
        for note in main.notes():
            tell(note)
    else:
        if together:
            print_paragraphs(findings(main))
            print_lists(main.segments_in_words())
        print_paragraphs(filter(None, [" ".join(main.notes())]))
    print_lists(main.gates_in_words(gates), as_message=for_programs)
    if report:
        tell(f"Wrote {report}")
    if not all_pass(gates):
        raise Exit(1)
