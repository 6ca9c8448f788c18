"""Options that several commands share, for the core's commands and for those of plugins."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError, unknown
from riskzoo_core.files import require_replaceable
from riskzoo_core.specs import format_spec
from riskzoo_core.terminal import printable


def _load_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a YAML file's values the defaults, so that flags win."""
    if path is None:
        return None
    from riskzoo_core.config import read_config

    known = {flag.lstrip("-"): p for p in context.command.params for flag in p.opts}
    defaults: dict[str, Any] = {}
    try:
        for key, value in read_config(path).items():
            parameter = known.get(key.replace("_", "-"))
            if parameter is None or key == "config":
                raise unknown(f"option in {path}:", key, known)
            values = [_as_text(key, item) for item in (value if type(value) is list else [value])]
            repeatable = parameter.multiple or parameter.nargs == -1
            if len(values) != 1 and not repeatable:
                raise RiskzooError(f"{key} takes one value, and {path} gives {len(values)}.")
            if value not in ("", "null", "~"):
                defaults[str(parameter.name)] = values if repeatable else values[0]
    except RiskzooError as error:
        raise typer.BadParameter(printable(error)) from error
    context.default_map = defaults
    return path


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return format_spec(value["name"], {k: v for k, v in value.items() if k != "name"})
    if not isinstance(value, str):
        raise RiskzooError(f"{key} must be text, or a spec with a 'name' and its parameters.")
    return value


def _option(metavar: str, text: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=text)


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE.yaml",
        callback=_load_config,
        is_eager=True,
        help="Read these same options from a file. Flags win.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print a list of flat records and nothing else.")]
Report = Annotated[Path | None, _option("FILE.html", "Also write a page with figures.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
Device = Annotated[str, _option("auto|cpu|cuda|mps", "Where the model runs.")]
Seed = Annotated[int, _option("N", "Fixes the split, the first weights and the batches.")]

DATA = Argument(metavar="DATA", help="A dataset spec, or a table file with --target.")
Target = Annotated[str | None, _option("COL", "The column to predict.")]
Groups = Annotated[
    list[str] | None, _option("COL", "Report by this column; several mean their intersections.")
]
Drop = Annotated[list[str] | None, _option("COL", "Keep these columns out of the features.")]
Categorical = Annotated[
    list[str] | None, _option("COL", "Read the numbers in this column as codes.")
]
Test = Annotated[Path | None, _option("FILE", "Test on this table, and train on all of DATA.")]
TestFraction = Annotated[
    float | None, _option("X", "The share held out to test on [default: 0.2].")
]
SplitBy = Annotated[str | None, _option("COL", "Test on the rows with a --test-value here.")]
TestValues = Annotated[list[str] | None, _option("VALUE", "A value of --split-by; repeatable.")]
Cluster = Annotated[
    str | None, _option("COL", "Rows that share this value, as one person's do, stay together.")
]
Id = Annotated[str | None, _option("COL", "The column that identifies a row.", "--id")]
Task = Annotated[
    str | None, _option("classification|regression", "By default, guessed from the target.")
]
Shifts = Annotated[
    list[str] | None, _option("SPEC", "Corrupt the training rows, as in label_noise:rate=0.4.")
]

Model = Annotated[
    str | None,
    _option("SPEC", "A model, or module:Class [default: linear; convnet for images]."),
]
Loss = Annotated[str | None, _option("NAME", "squared, absolute or cross_entropy.")]
Epochs = Annotated[int | None, _option("N", "Passes over the data; 0 only assesses the model.")]
BatchSize = Annotated[int | None, _option("N", "Rows a step, over all processes.")]
MicroBatchSize = Annotated[
    int | None, _option("N", "Rows in memory at once; the gradient stays exact.")
]
TorchOptimizer = Annotated[str, _option("SPEC", "A class in torch.optim, as in sgd:momentum=0.9.")]
Precision = Annotated[str, _option("float32|bfloat16", "Of training.")]
Anneal = Annotated[float | None, _option("X", "The share of steps spent moving from the mean.")]
Lr = Annotated[float | None, _option("X", "The first learning rate.")]
L2 = Annotated[float | None, _option("X", "Add (X/2)|w|^2, sparing intercepts.", "--l2")]


def open_dataset(data: str, loss: str | None = None, **table: Any) -> Any:
    """Return DATA as a spec, or as the ``table`` dataset with the options that were given."""
    given = {key: value for key, value in table.items() if value not in (None, [])}
    name = data.partition(":")[0]
    named = any(name in (entry.name, entry.full_name) for entry in registry.entries("datasets"))
    if named or not (Path(data).exists() or Path(name).suffix or "target" in given):
        if named and given:
            raise RiskzooError(
                f"{name} is a dataset with its own columns and split, so {next(iter(given))} "
                f"does not apply. See its parameters with: riskzoo show {name}"
            )
        return data
    # What follows a # names a workbook's sheet.
    if not (Path(data).exists() or Path(data.rpartition("#")[0]).is_file()):
        raise RiskzooError(f"{data} does not exist.")
    if Path(data).is_dir():
        raise RiskzooError(f"{data} is a folder. For images write image_folder:root={data}.")
    if "target" not in given:
        raise RiskzooError(f"Name the column of {data} to predict with --target.")
    if loss is not None:
        given.setdefault("task", "classification" if loss == "cross_entropy" else "regression")
    return registry.resolve("table", "datasets", {"path": data, **given})


def require_free_report(report: Path | None, overwrite: bool) -> None:
    """Refuse a ``--report`` that is no HTML file, or that would replace one unasked."""
    if report is None:
        return
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        raise RiskzooError(f"--report takes the name of an .html file, not {report}.")
    require_replaceable(report, "--report", overwrite)


def unused_folder(stem: str) -> Path:
    """Return ``runs/<stem>-N`` for the first N that nothing has taken, checkpoints included."""
    number = 1
    while Path("runs", f"{stem}-{number}").exists() or any(Path("runs").glob(f"{stem}-{number}.*")):
        number += 1
    return Path("runs", f"{stem}-{number}")
