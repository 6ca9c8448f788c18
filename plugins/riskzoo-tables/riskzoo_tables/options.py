"""The options that say how to use a table, for every command that reads one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from riskzoo_core import RiskzooError, format_spec, option, registry, traits_of

DATA = Argument(metavar="DATA", help="A dataset spec, or a table file with --target.")
Target = Annotated[str | None, option("COL", "The column to predict.")]
Groups = Annotated[
    list[str] | None,
    option(
        "COL",
        "Report by this column, or by its bands: age:30,50, age:quantiles=4 or date:month. "
        "Several mean their intersections.",
    ),
]
Drop = Annotated[list[str] | None, option("COL", "Keep these columns out of the features.")]
Categorical = Annotated[
    list[str] | None, option("COL", "Read the numbers in this column as codes.")
]
Images = Annotated[
    list[str] | None, option("COL", "Learn from the image files that this column names.")
]
ImageRoot = Annotated[
    str | None, option("DIR", "Where those paths start, counted from the table's own folder.")
]
Texts = Annotated[list[str] | None, option("COL", "Learn from the free text in this column.")]
Features = Annotated[
    list[str] | None,
    option("COL", "Learn from this column [default: all; none beside --image or --text]."),
]
Backbones = Annotated[
    list[str] | None,
    option("SPEC", "The frozen network that reads images or text [default: timm, transformers]."),
]
Test = Annotated[Path | None, option("FILE", "Test on this table, and train on all of DATA.")]
TestFraction = Annotated[float | None, option("X", "The share held out to test on [default: 0.2].")]
SplitBy = Annotated[
    str | None, option("COL", "Choose the test rows by this column [default: its latest].")
]
TestValues = Annotated[list[str] | None, option("VALUE", "A value of --split-by; repeatable.")]
TestFrom = Annotated[str | None, option("VALUE", "Test on this number or date and all later ones.")]
ValidationFile = Annotated[Path | None, option("FILE", "Choose among models on this table.")]
ValidationValues = Annotated[
    list[str] | None, option("VALUE", "Validate on this value of --split-by; repeatable.")
]
ValidationFrom = Annotated[
    str | None, option("VALUE", "Validate from this number or date up to the test rows.")
]
Cluster = Annotated[
    str | None, option("COL", "Rows that share this value, as one person's do, stay together.")
]
Id = Annotated[str | None, option("COL", "The column that identifies a row.", "--id")]
Base = Annotated[
    str | None, option("COL", "An existing model's out-of-sample predictions, to build on.")
]
Weight = Annotated[str | None, option("COL", "How much each row counts, on any scale.")]
Exposure = Annotated[
    str | None, option("COL", "Multiplies the predicted mean, as years insured do for claims.")
]
Encoding = Annotated[
    str | None, option("NAME", "The text files' encoding, such as cp1251 [default: detected].")
]
Task = Annotated[
    str | None, option("classification|regression", "By default, guessed from the target.")
]

_PLURALS = ("group", "test_value", "validation_value", "image", "text", "feature", "backbone")


@dataclass(frozen=True)
class TableOptions:
    """The arguments of the ``table`` dataset, as a group of options for a command."""

    target: Target = None
    group: Groups = None
    drop: Drop = None
    categorical: Categorical = None
    image: Images = None
    image_root: ImageRoot = None
    text: Texts = None
    feature: Features = None
    backbone: Backbones = None
    test: Test = None
    test_fraction: TestFraction = None
    split_by: SplitBy = None
    test_value: TestValues = None
    test_from: TestFrom = None
    validation_file: ValidationFile = None
    validation_value: ValidationValues = None
    validation_from: ValidationFrom = None
    cluster: Cluster = None
    id_column: Id = None
    task: Task = None
    base: Base = None
    weight: Weight = None
    exposure: Exposure = None
    encoding: Encoding = None


def is_table(path: Path) -> bool:
    """Tell a table, which may be a folder of Parquet files, from a run or a folder of images."""
    if not path.is_dir():
        return True
    return not any(path.glob("*.safetensors")) and any(path.rglob("*.parquet"))


def open_dataset(data: str, table: TableOptions, loss: str | None = None) -> Any:
    """Return DATA as a spec, or as the ``table`` dataset with the options that were given."""
    given = {
        f"{key}s" if key in _PLURALS else key: value
        for key, value in vars(table).items()
        if value not in (None, [])
    }
    name = data.partition(":")[0]
    named = any(name in (entry.name, entry.full_name) for entry in registry.entries("datasets"))
    if named or not (Path(data).exists() or Path(name).suffix or "target" in given):
        if named and list(given) == ["backbones"] and len(given["backbones"]) == 1:
            wrapped = {"dataset": data, "backbone": given["backbones"][0]}
            return format_spec("image_features", wrapped)
        if named and given:
            raise RiskzooError(
                f"{name} is a dataset with its own columns and split, so {next(iter(given))} "
                f"does not apply. See its parameters with: riskzoo show {name}"
            )
        return data
    # What follows a # names a workbook's sheet.
    if not (data == "-" or Path(data).exists() or Path(data.rpartition("#")[0]).is_file()):
        raise RiskzooError(f"{data} does not exist.")
    if not is_table(Path(data)):
        raise RiskzooError(f"{data} is a folder. For images write image_folder:root={data}.")
    if "target" not in given:
        raise RiskzooError(f"Name the column of {data} to predict with --target.")
    if loss is not None:
        classifies = "classification" in traits_of(registry.as_loss(loss))
        given.setdefault("task", "classification" if classifies else "regression")
    return registry.resolve("table", "datasets", {"path": data, **given})
