"""Pretrained image classifiers from torchvision and timm."""

import logging
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError, cause, unknown
from riskzoo_models.convnet import image_shape

_log = logging.getLogger(__name__)


class _Pretrained(nn.Module):
    """Keeps the network's own outputs if it knows every class, in the order of the dataset."""

    traits = frozenset({"reads_files"})
    network: nn.Module
    columns: Tensor | None

    def _match(
        self, known: Mapping[str, int], classes: Sequence[str] | None, name: str, pretrained: bool
    ) -> bool:
        matched = bool(classes) and all(label in known for label in classes or ())
        columns = torch.tensor([known[label] for label in classes or ()]) if matched else None
        self.register_buffer("columns", columns, persistent=False)
        if pretrained and not matched:
            _log.warning(
                "%s does not know these classes, so its last layer starts untrained.", name
            )
        return matched

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.network(images)
        return outputs if self.columns is None else outputs.index_select(1, self.columns)


class Torchvision(_Pretrained):
    """Any torchvision image classifier, with its pretrained weights and preprocessing.

    Write ``torchvision:name=resnet50,weights=IMAGENET1K_V1``. If the dataset's classes are among
    the network's own, it keeps its last layer; otherwise it gets a new one to train.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        out_features: int,
        classes: tuple[str, ...] | None = None,
        name: str = "resnet18",
        weights: str = "DEFAULT",
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        image_shape(name, input_shape, least=1)
        chosen = _torchvision_weights(name, weights)
        self.network = _torchvision_network(name, chosen, pretrained)
        known = {label: number for number, label in enumerate(chosen.meta["categories"])}
        if not self._match(known, classes, name, pretrained):
            layers = self.network.named_modules()
            *_, (path, last) = (
                item for item in layers if isinstance(item[1], nn.Linear | nn.Conv2d)
            )
            size = last.weight.shape[1]
            flat = isinstance(last, nn.Linear)
            head = nn.Linear(size, out_features) if flat else nn.Conv2d(size, out_features, 1)
            self.network.set_submodule(path, head)

    @staticmethod
    def preprocessing(
        name: str = "resnet18", weights: str = "DEFAULT", pretrained: bool = True
    ) -> Callable[[Any], Tensor]:
        """Return the way from a PIL image to a tensor that the weights were evaluated with."""
        transform: Callable[[Any], Tensor] = _torchvision_weights(name, weights).transforms()
        return transform


class Timm(_Pretrained):
    """Any timm image classifier, with its pretrained weights and preprocessing.

    Write ``timm:name=resnet18.tv_in1k``. ``file`` takes the weights from a file instead of the
    Hugging Face Hub. If the dataset's classes are among the network's own, by name or WordNet id,
    it keeps its last layer; otherwise it gets a new one to train.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        out_features: int,
        classes: tuple[str, ...] | None = None,
        name: str = "resnet18.tv_in1k",
        file: Path | None = None,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        image_shape(name, input_shape, least=1)
        config = _timm_config(name)
        import timm

        options = {"pretrained_cfg_overlay": {"file": str(file)}} if file else {}
        try:
            network = timm.create_model(name, pretrained=pretrained, **options)
        # The Hub's client raises the errors of whichever HTTP library it uses.
        except Exception as error:
            address = f"https://huggingface.co/{config.get('hf_hub_id') or f'timm/{name}'}"
            raise RiskzooError(
                f"Cannot load the weights of {name}: {cause(error)} Download model.safetensors "
                f"from {address}, put it anywhere and pass timm:name={name},file=PATH."
            ) from error
        if not self._match(_timm_classes(config), classes, name, pretrained):
            network.reset_classifier(out_features)
        self.network = network

    @staticmethod
    def preprocessing(
        name: str = "resnet18.tv_in1k", file: Path | None = None, pretrained: bool = True
    ) -> Callable[[Any], Tensor]:
        """Return the way from a PIL image to a tensor that the weights were evaluated with."""
        config = _timm_config(name)
        from timm.data import create_transform, resolve_data_config

        transform: Callable[[Any], Tensor] = create_transform(**resolve_data_config({}, config))
        return transform


def _torchvision_weights(name: str, weights: str) -> Any:
    from torchvision import models

    if name not in (names := models.list_models(models)):
        raise unknown("torchvision classifier", name, names)
    choices = models.get_model_weights(name).__members__
    if weights.upper() not in choices:
        raise unknown(f"weights of {name}:", weights, choices)
    return choices[weights.upper()]


def _torchvision_network(name: str, weights: Any, pretrained: bool) -> nn.Module:
    from torchvision.models import get_model

    # torchvision sets these only along with the weights, and a saved run is rebuilt without them.
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"transform_input": True, "init_weights": False}
    elif name.startswith("vit_"):
        options = {"image_size": weights.meta["min_size"][0]}
    try:
        network = get_model(
            name, weights=weights if pretrained else None, progress=False, **options
        )
    except (OSError, EOFError, HTTPException, RuntimeError, UnpicklingError) as error:
        path = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
        raise RiskzooError(
            f"Cannot load the weights of {name}: {cause(error)}. Download {weights.url} and save "
            f"it as {path}."
        ) from error
    # Auxiliary classifiers would make the output a tuple during training.
    if hasattr(network, "aux_logits"):
        network.aux_logits, network.AuxLogits, network.aux1, network.aux2 = False, None, None, None
    module: nn.Module = network
    return module


def _timm_config(name: str) -> dict[str, Any]:
    try:
        import timm
    except ImportError as error:
        raise RiskzooError("The timm models need the timm package: pip install timm") from error
    names = timm.list_pretrained()
    if name not in names and not any(known.startswith(f"{name}.") for known in names):
        raise unknown("timm model", name, names)
    return dict(timm.get_pretrained_cfg(name).to_dict())


def _timm_classes(config: Mapping[str, Any]) -> dict[str, int]:
    """Number the network's classes by WordNet id, and by the names that torchvision gives them."""
    from timm.data import ImageNetInfo, infer_imagenet_subset
    from torchvision.models import ResNet18_Weights

    subset = infer_imagenet_subset(dict(config))
    if subset is None:
        return {}
    known = {wnid: number for number, wnid in enumerate(ImageNetInfo(subset).label_names())}
    names = ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
    pairs = zip(names, ImageNetInfo().label_names(), strict=True)
    return known | {name: known[wnid] for name, wnid in pairs if wnid in known}
