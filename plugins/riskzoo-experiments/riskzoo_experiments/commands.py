"""``riskzoo compare`` and ``riskzoo reproduce``. Nothing heavy is imported until one runs."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from riskzoo_assessment import options as report_options
from riskzoo_core import RiskzooError, options, tell, to_json
from riskzoo_gradients import progress_bar
from riskzoo_tables import options as table_options
from riskzoo_training import options as training_options

Jobs = Annotated[
    int | None, Option(metavar="N", help="Processes [default: several only for a long grid].")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on the Dask cluster with this scheduler.")
]


def compare(
    data: Annotated[str, table_options.DATA] = "minority_group",
    goal: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="A risk, or a metric such as auc [default: cvar:alpha=0.1 for numbers, or mean "
            "under a loss for counts or quantiles; for classes accuracy, the worst group's if "
            "there are groups or a rare class].",
        ),
    ] = None,
    risk: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="Try this, not the default set: cvar:alpha=[0.1,0.5]."),
    ] = None,
    optimizer: Annotated[
        list[str] | None, Option(metavar="SPEC", help="Try each risk with this; repeatable.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="SPEC",
            help="A model to try; repeatable [default: linear and boosted; for images and text, "
            "linear on a backbone].",
        ),
    ] = None,
    max_mean_increase: Annotated[
        str | None,
        Option(
            metavar="X%",
            help="The most that the goal may add to the mean loss, or none "
            "[default: 5%; none with --goal, or for classes of images and text].",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Predict the second of two classes from this probability on."),
    ] = None,
    min_group_size: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Groups with fewer training rows do not count in the goal "
            "[default: 1% of the rows, from 5 to 30].",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The winner's run [default: runs/compare-N].")
    ] = None,
    require: report_options.Require = None,
    report: report_options.Report = None,
    resume: Annotated[bool, Option("--resume", help="Continue the grid of --out.")] = False,
    overwrite: options.Overwrite = False,
    *,
    table: table_options.TableOptions,
    shift: training_options.Shifts = None,
    validation: Annotated[
        float | None,
        Option(metavar="X", help="Choose on this share of the rows, not by cross-validation."),
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="Repeats of each model [default: 1].")
    ] = None,
    l2: Annotated[
        list[float] | None, Option("--l2", metavar="X", help="A penalty to tune over; repeatable.")
    ] = None,
    lr: Annotated[
        list[float] | None, Option(metavar="X", help="A learning rate to tune over; repeatable.")
    ] = None,
    training: training_options.TrainingOptions,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Find the model and training risk that suit your data and goal, and save the winner."""
    dataset = table_options.open_dataset(data, table, training.loss)
    destination = training_options.output_folder(out, "compare", not resume)
    report_options.require_free_report(report, overwrite or resume)
    from riskzoo_assessment import all_pass, as_requirements, print_lists
    from riskzoo_experiments import compare as compare_models
    from riskzoo_experiments.engine.grid import on_cluster

    # A misspelt requirement is named before the data is read.
    as_requirements(require or ())
    with destination as out, on_cluster(scheduler), progress_bar("Training") as advance:
        comparison = compare_models(
            dataset,
            goal,
            risk,
            model,
            max_mean_increase=max_mean_increase,
            threshold=threshold,
            min_group_size=min_group_size,
            require=require or (),
            optimizers=optimizer or (),
            l2=l2,
            lr=lr,
            seeds=seeds,
            shifts=shift or (),
            validation=validation,
            out=out,
            resume=resume,
            overwrite=overwrite,
            jobs=jobs,
            progress=advance,
            **vars(training),
        )
    try:
        gates = comparison.release.gates(require or ())
    except RiskzooError as error:
        raise RiskzooError(f"{error} The winner is in {comparison.winner.run.folder}.") from None
    if as_json:
        added = [*comparison.segments(), *comparison.gates(require or ())]
        print(to_json([*comparison.records(), *added]))
        tell(comparison.verdict)
    else:
        print(comparison)
        print_lists(comparison.release.segments_in_words())
    print_lists(comparison.release.gates_in_words(gates), as_json)
    if not as_json:
        print(flush=True)
    for name, reasons in comparison.failures.items():
        tell(f"Warning: Could not fit {name}. {reasons[0]}")
    tell(f"Saved the winner to {comparison.winner.run.folder}")
    if report:
        comparison.write_report(report, require or ())
        tell(f"Wrote {report}")
    if not all_pass(gates):
        raise Exit(1)


def reproduce(
    table: Annotated[
        list[int] | None,
        Option(metavar="N", help="1 or 3 to 16; repeatable [default: 3 to 14, with the figures]."),
    ] = None,
    optimizers: Annotated[
        bool, Option("--optimizers", help="Compare the CVaR optimizers, without other tables.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="The first of the five seeds.")] = 0,
    report: report_options.Report = None,
    overwrite: options.Overwrite = False,
    data: Annotated[
        str | None, Option(metavar="SPEC", help="For an image table, as in imagenet:root=DIR.")
    ] = None,
    model: Annotated[str | None, Option(metavar="SPEC", help="For an image table.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="For tables 15 and 16.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="For tables 15 and 16.")] = None,
    micro_batch_size: training_options.MicroBatchSize = None,
    cells: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each model here, and resume from it.")
    ] = None,
    device: options.Device = "auto",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Redo the RiskyZoo paper's experiments, and print our numbers beside its own."""
    everything = not (table or optimizers)
    reserved = training_options.output_folder(
        None, "reproduce", everything and not (as_json or report)
    )
    report_options.require_free_report(report, overwrite)
    from riskzoo_experiments.engine.grid import on_cluster
    from riskzoo_experiments.paper import reproduction

    with reserved as name, on_cluster(scheduler), progress_bar("Training") as advance:
        result = reproduction.reproduce(
            reproduction.SYNTHETIC_TABLES if everything else table or (),
            optimizers=optimizers or (everything and not as_json),
            seed=seed,
            data=data,
            model=model,
            epochs=epochs,
            batch_size=batch_size,
            micro_batch_size=micro_batch_size,
            device=device,
            jobs=jobs,
            cells=cells,
            progress=advance,
        )
        if name:
            (report := name.with_suffix(".html")).touch()
    print(to_json(result.records()) if as_json else result, flush=True)
    for failure in result.failures():
        tell(f"Warning: {failure}")
    if report:
        result.write_report(report)
        tell(f"Wrote the tables and figures to {report}")
    broken = [claim for claim, holds in result.claims().items() if not holds]
    if result.misses() or result.failures() or broken:
        tell(
            f"Not reproduced: {len(result.misses())} cells missed, and {len(broken)} claims failed."
        )
        raise Exit(1)
