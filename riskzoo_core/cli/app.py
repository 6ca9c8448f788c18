"""The ``riskzoo`` command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import metadata
from traceback import walk_stack
from typing import Annotated, Any

import typer

from riskzoo_core import registry
from riskzoo_core.cli.authoring import check, new_plugin
from riskzoo_core.cli.browse import list_components, show
from riskzoo_core.errors import RiskzooError
from riskzoo_core.options import with_option_groups
from riskzoo_core.terminal import tell, tell_logged_warnings, write_utf8


def _print_version(asked: bool) -> None:
    if asked:
        print("riskzoo", metadata.version("riskzoo-core"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train and judge models under CVaR and other risks."""


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
        except BrokenPipeError:
            raise
        except (RiskzooError, OSError) as error:
            tell(f"Error: {error}")
            raise typer.Exit(2) from error

    return guarded


def build_app() -> typer.Typer:
    """Assemble the core's commands and those of the plugins."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    catalog = registry.catalog()
    commands: dict[str, Callable[..., None]]
    commands = {"list": list_components, "show": show, "new-plugin": new_plugin, "check": check}
    for plugin, command in catalog.collect("riskzoo_commands"):
        name = command.__name__.replace("_", "-")
        if commands.setdefault(name, command) is not command:
            catalog.problems.append(f"{plugin} adds the command {name!r}, which already exists.")
    for name, command in commands.items():
        app.command(name)(_without_traceback(with_option_groups(command)))
    return app


def _spare_imported_objects(phase: str, info: object) -> None:
    """What imports make lasts, and searching it for garbage takes a quarter of a short command."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
    if phase == "start" and "<frozen importlib._bootstrap>" in files:
        gc.freeze()


def main() -> None:
    # Under torchrun every process computes the same results; the first prints them.
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0":
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    gc.callbacks.append(_spare_imported_objects)
    atexit.register(gc.freeze)
    tell_logged_warnings()
    write_utf8()
    build_app()(prog_name="riskzoo")
