"""``riskzoo train``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from riskzoo_core import RiskzooError, options, printable, tell
from riskzoo_tables import options as table_options
from riskzoo_training import options as training_options


def train(
    data: Annotated[str, table_options.DATA],
    risk: Annotated[
        list[str] | None, Option(metavar="SPEC", help="As in cvar:alpha=0.1 [default: mean].")
    ] = None,
    optimizer: Annotated[
        str | None, Option(metavar="SPEC", help="See riskzoo list [default: auto].")
    ] = None,
    model: training_options.Model = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder [default: runs/train-N].")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the stopped run at --out.")] = False,
    overwrite: options.Overwrite = False,
    *,
    table: table_options.TableOptions,
    shift: training_options.Shifts = None,
    validation: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Hold out this share, report on it and keep the best epoch. With 0, even a "
            "network trains on every row.",
        ),
    ] = None,
    select: Annotated[
        str | None, Option(metavar="SPEC", help="What makes an epoch best [default: the risk].")
    ] = None,
    lr: Annotated[float | None, Option(metavar="X", help="The first learning rate.")] = None,
    l2: Annotated[
        float | None,
        Option(
            "--l2",
            metavar="X",
            help="Add (X/2)|w|^2, sparing intercepts "
            "[default: cross-validated for a linear model on few rows].",
        ),
    ] = None,
    training: training_options.TrainingOptions,
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Train a model under a risk, report on each split and save the run."""
    # Other commands take several risks, so the last must not win silently here.
    if risk and len(risk) > 1:
        raise RiskzooError("train takes one --risk. To try several, use riskzoo compare.")
    dataset = table_options.open_dataset(data, table, training.loss)
    from riskzoo_assessment import print_records
    from riskzoo_training import trainer

    with training_options.output_folder(out, "train", not resume) as out:
        run = trainer.train(
            dataset,
            risk[0] if risk else None,
            optimizer,
            model,
            shifts=shift or (),
            validation=validation,
            out=out,
            resume=resume,
            overwrite=overwrite,
            select=select,
            lr=lr,
            l2=l2,
            **vars(training),
        )
    print_records(run.records, as_json)
    if run.encoder and not as_json:
        from riskzoo_training.coefficients import summary

        for line in summary(run.predictor, run.encoder):
            print(printable(line), flush=True)
    for note in run.notes:
        tell(f"Warning: {note}")
    how = f"with the optimizer {run.training['optimizer']}" if run.training else "for no epochs"
    if l2 is None and run.training.get("l2"):
        how += f" and its own choice of l2 = {run.training['l2']:g}"
    tell(f"Trained {run.name} {how}. Saved to {run.folder}")
