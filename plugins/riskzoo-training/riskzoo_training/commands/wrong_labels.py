"""``riskzoo wrong-labels``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from riskzoo_core import RiskzooError, options, tell
from riskzoo_tables import options as table_options
from riskzoo_training import options as training_options
from riskzoo_training.commands.output import check_destination, write_rows


def wrong_labels(
    data: Annotated[str, table_options.DATA],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the whole list, as .csv or .parquet.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="What judges the rows [default: linear, and boosted for a table]."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    *,
    table: table_options.TableOptions,
    shift: training_options.Shifts = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """List the labels that are probably wrong, with a suggestion for each."""
    read = [Path(data), Path(data.rpartition("#")[0] or data), table.test, table.validation_file]
    check_destination(out, [path for path in read if path], overwrite)
    dataset = table_options.open_dataset(data, table)
    if table.test_fraction:
        raise RiskzooError("wrong-labels needs no test rows, so leave out --test-fraction.")
    from riskzoo_training.wrong_labels import search

    found = search.find_wrong_labels(dataset, model, shifts=shift or (), seed=seed, device=device)
    if out or as_json:
        write_rows(found.rows, out, as_json)
    if as_json:
        tell(found.verdict)
    else:
        print(found, flush=True)
    tell(
        f"Wrote all {len(found.rows):,} rows to {out}" if out else "For the whole list, add --out."
    )
