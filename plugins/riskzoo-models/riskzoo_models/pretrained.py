"""Pretrained image classifiers from torchvision and timm."""

import logging
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError, cause, format_spec, unknown
from riskzoo_models.backbones import ImageBackbone, input_size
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
    the network's own, it keeps its last layer; otherwise it gets a new one to train. As a
    ``--backbone`` it is frozen, and ``size`` sets the pixels at which it sees the images.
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
            path, last = _last_layer(self.network)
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

    @staticmethod
    def backbone(
        name: str = "resnet18",
        weights: str = "DEFAULT",
        size: int | None = None,
        image_size: int | None = None,
        saved: Path | None = None,
    ) -> nn.Module:
        """Return the network without its last layer."""
        chosen = _torchvision_weights(name, weights)
        network, usual = _torchvision_network(name, chosen, saved is None), chosen.transforms()
        network.set_submodule(_last_layer(network)[0], nn.Identity())
        native = usual.crop_size[0]
        fixed = name.startswith(("vit_", "maxvit_"))
        size = input_size(size or (native if fixed else None), native, image_size)
        spec = format_spec("torchvision", {"name": name, "weights": chosen.name, "size": size})
        return ImageBackbone(network, spec, size, usual.mean, usual.std, saved)


class Timm(_Pretrained):
    """Any timm image classifier, with its pretrained weights and preprocessing.

    Write ``timm:name=resnet18.tv_in1k``. ``file`` takes the weights from a file instead of the
    Hugging Face Hub. If the dataset's classes are among the network's own, by name or WordNet id,
    it keeps its last layer; otherwise it gets a new one to train. As a ``--backbone`` it is frozen,
    and ``size`` sets the pixels at which it sees the images.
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
        network = _timm_network(name, file, pretrained)
        if not self._match(_timm_classes(_timm_config(name)), classes, name, pretrained):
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

    @staticmethod
    def backbone(
        name: str = "resnet18.tv_in1k",
        file: Path | None = None,
        size: int | None = None,
        image_size: int | None = None,
        saved: Path | None = None,
    ) -> nn.Module:
        """Return the network without its last layer."""
        from timm.models import VisionTransformer

        network, config = _timm_network(name, file, saved is None), _timm_config(name)
        network.reset_classifier(0)
        native, resizes = config["input_size"][-1], isinstance(network, VisionTransformer)
        fixed = config["fixed_input_size"] and not resizes
        size = input_size(size or (native if fixed else None), native, image_size)
        if resizes and size != native:
            size += -size % network.patch_embed.patch_size[0]
            network.set_input_size((size, size))
        spec = format_spec("timm", {"name": name, **({"file": file} if file else {}), "size": size})
        return ImageBackbone(network, spec, size, config["mean"], config["std"], saved)


def _last_layer(network: nn.Module) -> tuple[str, nn.Linear | nn.Conv2d]:
    *_, last = ((p, m) for p, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d))
    return last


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


def _timm_network(name: str, file: Path | None, pretrained: bool) -> Any:
    import timm

    config = _timm_config(name)
    options = {"pretrained_cfg_overlay": {"file": str(file)}} if file else {}
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    # The Hub's client raises the errors of whichever HTTP library it uses.
    except Exception as error:
        address = f"https://huggingface.co/{config.get('hf_hub_id') or f'timm/{name}'}"
        raise RiskzooError(
            f"Cannot load the weights of {name}: {cause(error)} Download model.safetensors "
            f"from {address}, put it anywhere and pass timm:name={name},file=PATH."
        ) from error


def _timm_config(name: str) -> dict[str, Any]:
    import timm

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
