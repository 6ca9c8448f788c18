"""``riskzoo new-plugin`` and ``riskzoo check``."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from riskzoo_core import registry
from riskzoo_core.discovery import cause
from riskzoo_core.errors import MissingParameterError, RiskzooError
from riskzoo_core.specs import parse_spec
from riskzoo_core.terminal import printable, tell
from riskzoo_core.traits import traits_of


def new_plugin(
    name: Annotated[Path, Argument(help="The folder to write, which names the component too.")],
    kind: Annotated[str, Option(metavar="risk|loss|metric|optimizer|dataset|model")] = "risk",
) -> None:
    """Write an installable package with one working component and its tests."""
    from riskzoo_core.scaffold.package import write_plugin

    component = write_plugin(name, kind)
    folder = shlex.quote(str(name) if name.is_absolute() else f"./{name.as_posix()}")
    tell(f"Wrote {name}. Next:\n  pip install -e {folder}\n  riskzoo check {component}")


def check(
    name: Annotated[
        str | None, Argument(help="A component or a spec [default: all that are installed].")
    ] = None,
) -> None:
    """Test that components keep their promises. The exit status is 1 if one does not."""
    catalog = registry.catalog()
    if name is None:
        chosen = [(entry.full_name, entry.kind) for entry in registry.entries()]
        problems = registry.problems()
    else:
        chosen, problems = [(name, catalog.find(parse_spec(name)[0]).kind)], []
    passed = [_report(spec, kind, asked=name is not None) for spec, kind in chosen]
    for problem in problems:
        print(printable(f"FAILED   {problem}"))
    if problems or not all(passed):
        raise Exit(1)


def _report(spec: str, kind: str, asked: bool) -> bool:
    from riskzoo_core.testing import checks_for

    failures, checks = [], []
    try:
        if not asked and "reads_files" in traits_of(registry.load(spec, kind)):
            print(printable(f"skipped  {spec}: it reads or downloads files; name it to check it"))
            return True
        checks = checks_for(spec, kind)
    except MissingParameterError as error:
        if asked:
            raise
        print(printable(f"skipped  {spec}: {error} Check it with a spec."))
        return True
    except (Exception, SystemExit) as error:
        failures.append(f"{spec}: {_reason(error)}")
    for promise in checks:
        try:
            promise()
        except (Exception, SystemExit) as error:
            failures.append(f"{promise}: {_reason(error)}")
    lines = [f"FAILED   {failure}" for failure in failures]
    print(printable("\n".join(lines or [f"ok       {spec}: {len(checks)} checks"])), flush=True)
    return not failures


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, AssertionError | RiskzooError) else cause(error)
