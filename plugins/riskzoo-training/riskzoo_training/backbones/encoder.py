"""Encoders of tables whose columns hold images or text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from riskzoo_core import RiskzooError, model_preprocessing, registry
from riskzoo_tables import TableEncoder, as_dense
from riskzoo_training.run_folder import BACKBONE

if TYPE_CHECKING:
    import pandas as pd

    from riskzoo_training.backbones.frozen import Frozen, Item

_DEFAULTS = {"image": "timm", "text": "transformers"}
_IMAGES_TO_MEASURE = 25
_MOST_IN_MEMORY = 4
_IN_MEMORY: dict[str, Frozen] = {}
"""The latest backbones by digest or folder. An encoder holds none, as it is sent to workers."""


@dataclass(frozen=True)
class Backbone:
    """Which frozen network reads a column. These fields are stored with a run.

    Attributes:
        reads: ``image`` or ``text``.
        digest: The hash of its weights and preprocessing.
        width: The number of features.
    """

    column: str
    reads: str
    spec: str
    digest: str
    width: int


@dataclass(frozen=True)
class BackboneEncoder(TableEncoder):
    """Puts the features of images and texts after the inputs of any other columns.

    Attributes:
        image_root: Where the paths of images start, itself counted from the table's folder.
        device: Where features are computed. It is not stored.
        folder: The run that it was opened from, which holds the backbones' weights.
        saves_weights: Whether a run that is saved gets its own copy of them.
    """

    backbones: tuple[Backbone, ...] = ()
    image_root: str = "."
    device: str = "auto"
    folder: Path | None = None
    saves_weights: bool = True

    @classmethod
    def around(
        cls,
        plain: TableEncoder,
        samples: Mapping[str, Sequence[Item]],
        specs: Sequence[str],
        **others: Any,
    ) -> BackboneEncoder:
        """Give each column a backbone: that of ``specs`` which reads its kind, or the default.

        Args:
            samples: The training images or texts of each column.
        """
        backbones, unused = [], dict.fromkeys(specs)
        for column, items in samples.items():
            reads = "text" if isinstance(items[0], str) else "image"
            default = registry.provided_by("riskzoo-models", _DEFAULTS[reads])
            given, frozen = _first_that_reads(reads, [*specs, default], items)
            unused.pop(given, None)
            width = frozen.width()
            spec = registry.spec_of(frozen.backbone) if hasattr(frozen.backbone, "spec") else given
            backbones.append(Backbone(column, reads, spec, _remember(frozen).digest, width))
        for spec in unused:
            raise RiskzooError(
                f"No column is left for the backbone {spec}. Give one for the --image columns and "
                "one for the --text columns at most."
            )
        return cls(**vars(plain), backbones=tuple(backbones), **others)

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = (f"{each.column}[{k}]" for each in self.backbones for k in range(each.width))
        return (*super().feature_names, *names)

    @property
    def image_column(self) -> str | None:
        """The column of images, if there is no other input, so that a folder can stand for it."""
        first, *others = self.backbones
        return first.column if first.reads == "image" and not (others or self.columns) else None

    def inputs(self, frame: pd.DataFrame, check: bool = False) -> Tensor:
        from riskzoo_tables import columns
        from riskzoo_training.backbones.cells import cells_of

        plain = cast(Tensor, as_dense(super().inputs(frame, check), "A backbone"))
        # Every file is looked for before the first is worked on.
        cells = [cells_of(frame, b.column, b.reads, self.image_root) for b in self.backbones]
        features = [
            self.features(backbone, items, lambda row: f"{columns.place(frame, row)}: ")
            for backbone, items in zip(self.backbones, cells, strict=True)
        ]
        return torch.cat([plain, *features], 1)

    def features(
        self, backbone: Backbone, items: Sequence[Item], place: Callable[[int], str] = lambda _: ""
    ) -> Tensor:
        """Return a row for each image or text. ``place`` starts a message about one of them."""
        if not len(items):
            return torch.empty(0, backbone.width)
        return self._frozen(backbone).features(items, self.device, place)

    def to_json(self) -> dict[str, Any]:
        passing = ("device", "folder", "saves_weights")
        return {key: value for key, value in super().to_json().items() if key not in passing}

    def save_backbones(self, folder: Path) -> None:
        """Write each backbone into a run's folder, so that the run needs no download."""
        distinct = {each.digest: each for each in self.backbones if self.saves_weights}
        for backbone in distinct.values():
            (place := folder / f"{BACKBONE}{backbone.digest}").mkdir()
            self._frozen(backbone).backbone.save(place)

    def _frozen(self, backbone: Backbone) -> Frozen:
        from riskzoo_training.backbones.frozen import Frozen

        saved = self.folder and self.folder / f"{BACKBONE}{backbone.digest}"
        if known := _IN_MEMORY.get(backbone.digest) or _IN_MEMORY.get(str(saved)):
            return known
        if saved and saved.is_dir():
            # Other versions of the libraries may give the same network another digest.
            return _remember(Frozen.build(backbone.spec, saved=saved), str(saved))
        if (frozen := Frozen.build(backbone.spec)).digest != backbone.digest:
            raise RiskzooError(
                f"The backbone {backbone.spec} has changed since this model was trained on its "
                f"features, and the run has no {BACKBONE}{backbone.digest}. Train it again."
            )
        return _remember(frozen)


@dataclass(frozen=True)
class PixelEncoder(TableEncoder):
    """Gives the images of one column as they are, to a network that is trained on them."""

    image_column: str = ""
    image_root: str = "."
    preprocess: Any = None

    def inputs(self, frame: pd.DataFrame, check: bool = False) -> Any:
        from riskzoo_tables import columns
        from riskzoo_tables.images import ImageRows
        from riskzoo_training.backbones.cells import images_of

        images = images_of(frame, self.image_column, self.image_root)
        places = [f"{columns.place(frame, row)}: " for row in range(len(frame))]
        return ImageRows(images, self.preprocess, places)

    def to_json(self) -> dict[str, Any]:
        return TableEncoder.to_json(replace(self, preprocess=None))


def for_images_and_text(
    plain: TableEncoder,
    frame: pd.DataFrame,
    reads: Mapping[str, str],
    specs: Sequence[str],
    preprocess: Any,
    image_root: str,
    device: str,
) -> TableEncoder:
    """Extend the encoder of a table's other columns to those that it ``reads`` as image or text.

    Args:
        frame: The training rows.
        preprocess: A function where the model takes pictures itself, and so needs no backbone.
    """
    from riskzoo_tables import columns
    from riskzoo_training.backbones.cells import cells_of

    reads = dict(zip(columns.find_columns(frame, reads), reads.values(), strict=True))
    if not callable(preprocess):
        samples = {name: cells_of(frame, name, kind, image_root) for name, kind in reads.items()}
        return BackboneEncoder.around(plain, samples, specs, image_root=image_root, device=device)
    if list(reads.values()) != ["image"] or plain.columns or specs:
        raise RiskzooError(
            "This --model takes one --image column and nothing else. To use the network frozen, "
            "beside other inputs, pass it as --backbone instead."
        )
    own = {"image_column": next(iter(reads)), "image_root": image_root, "preprocess": preprocess}
    return PixelEncoder(**vars(plain), **own)


def with_backbone(dataset: Any) -> Any:
    """Return a dataset of images as the default backbone's features, and any other as it is."""
    if not hasattr(dataset, "read_inputs"):
        return dataset
    return registry.get(registry.provided_by("riskzoo-datasets", "image_features"), dataset=dataset)


def read_encoder(stored: Mapping[str, Any], folder: Path, model: str, device: str) -> TableEncoder:
    """Rebuild the encoder of a run, of whichever class it was."""
    known = {"format", *(field.name for field in fields(TableEncoder))}
    plain = TableEncoder.from_json({key: stored[key] for key in stored.keys() & known})
    own = {key: stored[key] for key in stored.keys() - known}
    if "image_column" in own:
        return PixelEncoder(**vars(plain), **own | {"preprocess": model_preprocessing(model)})
    if not own:
        return plain
    own["backbones"] = tuple(Backbone(**each) for each in own["backbones"])
    return BackboneEncoder(**vars(plain), **own, device=device, folder=folder.absolute())


def _first_that_reads(
    reads: str, specs: Sequence[str], items: Sequence[Item]
) -> tuple[str, Frozen]:
    from riskzoo_training.backbones.frozen import Frozen

    context = {"image_size": _usual_size(items)} if reads == "image" else {}
    built = ((spec, Frozen.build(spec, **context)) for spec in specs)
    return next((spec, frozen) for spec, frozen in built if frozen.backbone.reads == reads)


def _usual_size(images: Sequence[Any]) -> int | None:
    """Return the shorter side of a typical image. A broken one is reported later, with its row."""
    from riskzoo_tables.images import read_image

    sides = []
    for position in range(0, len(images), 1 + len(images) // _IMAGES_TO_MEASURE):
        with suppress(RiskzooError):
            sides.append(min(read_image(images[position]).size))
    return median_low(sides) if sides else None


def _remember(frozen: Frozen, key: str | None = None) -> Frozen:
    _IN_MEMORY[key or frozen.digest] = frozen
    if len(_IN_MEMORY) > _MOST_IN_MEMORY:
        del _IN_MEMORY[next(iter(_IN_MEMORY))]
    return frozen
