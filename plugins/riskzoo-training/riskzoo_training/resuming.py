"""What an earlier attempt left at a run's folder: a checkpoint, or the finished run."""

from pathlib import Path
from typing import Any

from torch import nn

from riskzoo_core import Data, RiskzooError
from riskzoo_training import format_1
from riskzoo_training.checkpoints import Checkpoints, checkpoint_path, require_same
from riskzoo_training.run_folder import read_manifest, require_free
from riskzoo_training.runs import Run, load_run
from riskzoo_training.settings import Settings


def began_in_format_1(finished: Path | None, checkpoints: Checkpoints | None) -> bool:
    if finished:
        manifest = read_manifest(finished)
        return bool(manifest["config"].get("began_in_format", manifest["format"]) == 1)
    return checkpoints is not None and checkpoints.format == 1


def finished_run(
    folder: Path, identity: dict[str, Any], data: Data, model: nn.Module | str, settings: Settings
) -> Run:
    """Open a run that is asked to resume, if it is the one that these data and options give."""
    manifest = read_manifest(folder)
    if manifest["format"] == 1:
        identity = format_1.identity(identity, manifest["config"], data)
    require_same(manifest["config"], identity, folder)
    run = load_run(folder, None if isinstance(model, str) else model, loss=settings.loss)
    if manifest["format"] == 1 and not format_1.has_same_results(run, data):
        raise RiskzooError(f"Cannot resume {folder}: its test rows were not these.")
    return run


def check_destination(folder: Path | None, resume: bool, overwrite: bool) -> bool:
    """Fail before training rather than after it. Return whether the run to resume is finished."""
    if folder is None:
        if resume:
            raise RiskzooError("--resume needs the --out of the run to continue.")
        return False
    stopped = checkpoint_path(folder).exists()
    if resume and not stopped and folder.is_dir() and any(folder.iterdir()):
        return True
    if stopped and not (resume or overwrite):
        raise RiskzooError(
            f"{checkpoint_path(folder)} holds an unfinished run. Continue it with --resume, or "
            "start again with --overwrite."
        )
    require_free(folder, overwrite or resume)
    return False
