"""Pretrained networks without their last layer, which turn images or texts into features."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from riskzoo_core import RiskzooError, cause, format_spec
from riskzoo_training import read_tensors, write_tensors

_WEIGHTS = "model.safetensors"
_USUAL_SIZE, _LEAST_SIZE, _MOST_SIZE = 224, 96, 2048
_MOST_ENLARGEMENT = 4


class ImageBackbone(nn.Module):
    """A network that is shown the central square of each image, at ``size`` pixels."""

    reads = "image"

    def __init__(
        self,
        network: nn.Module,
        spec: str,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
        saved: Path | None,
    ) -> None:
        from torchvision import transforms

        super().__init__()
        self.network, self.spec, self.settings = network, spec, [size, *mean, *std]
        if saved:
            try:
                read_tensors(network, saved / _WEIGHTS)
            except (OSError, RuntimeError, SafetensorError) as error:
                raise RiskzooError(f"Cannot open the backbone {saved}: {cause(error)}") from error
        resize = transforms.Resize(size, transforms.InterpolationMode.BICUBIC)
        self._convert = transforms.Compose(
            [resize, transforms.ToTensor(), transforms.Normalize(mean, std)]
        )

    def prepare(self, image: Any) -> Tensor:
        from torchvision.transforms.functional import center_crop

        pixels: Tensor = self._convert(center_crop(image, [min(image.size)]))
        return pixels

    def forward(self, images: list[Tensor]) -> Tensor:
        batch = torch.stack(images).to(next(self.parameters()).device)
        # Convolutions are faster this way, on processors and on cards.
        features: Tensor = self.network(batch.contiguous(memory_format=torch.channels_last))
        return features

    def save(self, folder: Path) -> None:
        write_tensors(self.network.state_dict(), folder / _WEIGHTS)


def input_size(given: int | None, native: int, image_size: int | None) -> int:
    """Small images gain little from being blown up to 224 pixels, and take far longer."""
    if given is None:
        enlarged = _MOST_ENLARGEMENT * (image_size or math.inf)
        return int(min(native, _USUAL_SIZE, max(enlarged, _LEAST_SIZE)))
    if not 1 <= given <= _MOST_SIZE:
        raise RiskzooError(f"size must be from 1 to {_MOST_SIZE}, not {given}.")
    return given


class Transformers(nn.Module):
    """Any Hugging Face encoder of text or of images, as a frozen --backbone.

    Write ``--backbone transformers:name=intfloat/e5-small-v2``, where ``name`` is on the Hub or is
    a folder. The features of a text are the mean over its first ``max_tokens`` tokens. Those of an
    image are the network's pooled output.
    """

    traits = frozenset({"reads_files"})

    def __init__(
        self, name: str = "sentence-transformers/all-MiniLM-L6-v2", max_tokens: int = 256
    ) -> None:
        raise RiskzooError("transformers is not trained here. Pass it as --backbone, not --model.")

    @staticmethod
    def backbone(
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        max_tokens: int = 256,
        saved: Path | None = None,
    ) -> nn.Module:
        """Return the frozen encoder."""
        if max_tokens < 3:
            raise RiskzooError(f"transformers: max_tokens must be at least 3, not {max_tokens}.")
        with _quiet_transformers() as library:
            try:
                spec = format_spec("transformers", {"name": name, "max_tokens": max_tokens})
                return _Encoder(library, str(saved or name), max_tokens, spec)
            # The Hub's client raises the errors of whichever HTTP library it uses.
            except Exception as error:
                raise RiskzooError(
                    f"Cannot load {saved or name}: {cause(error)} Without a network, pass a "
                    "folder that holds the model as --backbone transformers:name=FOLDER."
                ) from error


class _Encoder(nn.Module):
    def __init__(self, library: Any, name: str, max_tokens: int, spec: str) -> None:
        super().__init__()
        self.spec = spec
        options = {"trust_remote_code": False, "use_safetensors": True, "dtype": torch.float32}
        network, report = library.AutoModel.from_pretrained(
            name, output_loading_info=True, **options
        )
        # A classifier's file has no weights for the pooling layer, which would be left random.
        if any(key.startswith("pooler.") for key in report["missing_keys"]):
            network.pooler = None
        self.network = network
        images = network.main_input_name == "pixel_values" or hasattr(network, "vision_model")
        self.reads = "image" if images else "text"
        reader = library.AutoImageProcessor if images else library.AutoTokenizer
        self.reader = reader.from_pretrained(name, trust_remote_code=False)
        if images:
            self.settings = self.reader.to_json_string()
            return
        self.reader.pad_token = self.reader.pad_token or self.reader.eos_token
        self.reader.padding_side = "right"
        positions = getattr(network.config, "max_position_embeddings", 0) or math.inf
        self.max_tokens = min(max_tokens, self.reader.model_max_length, positions)
        # Tokenizing leaves its own settings in the tokenizer, and saving would keep them.
        self.reader.backend_tokenizer.no_padding()
        self.reader.backend_tokenizer.no_truncation()
        self.settings = f"{self.max_tokens} {self.reader.backend_tokenizer.to_str()}"

    def prepare(self, item: Any) -> Any:
        if self.reads == "image":
            return self.reader(item, return_tensors="pt")["pixel_values"][0]
        # Some tokenizers make no token at all of an empty text.
        return item or self.reader.pad_token

    def forward(self, items: list[Any]) -> Tensor:
        network, device = self.network, self.network.device
        if self.reads == "image":
            found = getattr(network, "vision_model", network)(torch.stack(items).to(device))
            pooled: Tensor | None = found.get("pooler_output")
            return found.last_hidden_state[:, 0] if pooled is None else pooled
        tokens = self.reader(
            items, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt"
        ).to(device)
        encoder = network.get_encoder() if network.config.is_encoder_decoder else network
        states: Tensor = encoder(**tokens).last_hidden_state
        counts: Tensor = tokens["attention_mask"][..., None]
        return (states * counts).sum(1) / counts.sum(1)

    def save(self, folder: Path) -> None:
        with _quiet_transformers():
            self.network.save_pretrained(folder)
            self.reader.save_pretrained(folder)


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Give the library, without its bars and its reports of the heads that are not used."""
    try:
        import transformers
    except ImportError as error:
        raise RiskzooError("This backbone needs a package: pip install transformers") from error
    log = transformers.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(logging.ERROR)
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
