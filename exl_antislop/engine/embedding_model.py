"""Runs a model that was trained for embeddings, from a folder in sentence-transformers' layout."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import AntislopError, LoadError, first_line, shown
from .embeddings import Vectors, check_lengths, checked_texts
from .openmp import limit_spinning

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

# A pass this small stays in the processor's cache, and its texts are so alike in length that little of it is padding.
_TOKENS_PER_PASS = {"cpu": 1024, "cuda": 16_384}
_FILES = ["*.json", "*.txt", "*.model", "*model*.safetensors"]

# Each takes states (texts, tokens, width) and a mask (texts, tokens, 1). Padding comes last.
_POOLINGS: dict[str, Callable[["Tensor", "Tensor"], "Tensor"]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -np.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "lasttoken": lambda states, mask: states[range(len(states)), mask.sum((1, 2)) - 1],
}
_POOLING_SWITCHES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}  # older folders have one a mode


class EmbeddingModel:
    """Get one from `EmbeddingModel.load`. Its vectors are those that sentence-transformers gives."""

    def __init__(self, name: str, folder: Path, device: str | None) -> None:
        """Internal."""
        import torch
        from transformers import AutoModel, AutoTokenizer

        self.model = name
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if not (folder / "modules.json").is_file():
            raise LoadError(f"{name} has no modules.json, so it is no sentence-transformers model")
        first, *later = json.loads((folder / "modules.json").read_bytes())
        self._pooling: list[str] = []
        self._heads: list[Callable[[Tensor], Tensor]] = []
        for module in later:
            self._add_module(module["type"].rpartition(".")[2], folder / module["path"])
        if not self._pooling:
            raise LoadError(f"{name} has no Pooling module")

        encoder = folder / first["path"]
        options = _json_or_empty(encoder / "sentence_bert_config.json")
        self._lower_case = bool(options.get("do_lower_case"))
        self._encoder = AutoModel.from_pretrained(encoder, dtype=torch.float32).to(self._device)
        self._encoder.config.use_cache = False
        if self._device.type == "cpu" and torch.backends.mkldnn.is_available():
            _use_onednn(self._encoder)

        tokenizer = AutoTokenizer.from_pretrained(encoder)
        positions = getattr(self._encoder.config, "max_position_embeddings", None) or tokenizer.model_max_length
        self.max_seq_len: int = options.get("max_seq_length") or min(positions, tokenizer.model_max_length)
        self._pad_id = tokenizer.pad_token_id or 0
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._cutting_tokenizer = copy.deepcopy(self._tokenizer)
        self._cutting_tokenizer.enable_truncation(self.max_seq_len)

        prompts = _json_or_empty(folder / "config_sentence_transformers.json")
        self._prefix = prompts["prompts"][prompts["default_prompt_name"]] if prompts.get("default_prompt_name") else ""

    @classmethod
    def load(cls, model: str | os.PathLike[str], *, device: str | None = None) -> "EmbeddingModel":
        """Load a folder or a Hugging Face id, on a GPU if there is one. No code from the model is run."""
        limit_spinning()
        folder = Path(model).expanduser()
        try:
            if folder.is_dir():
                return cls(folder.resolve().name, folder, device)
            from huggingface_hub import snapshot_download

            return cls(str(model), Path(snapshot_download(str(model), allow_patterns=_FILES)), device)
        except AntislopError:
            raise
        except Exception as error:
            raise LoadError(f"the embedding model {model} did not load: {first_line(error)}") from error

    def embed(self, texts: str | Sequence[str], *, truncate: bool = False) -> Vectors:
        """A row for each text. One that is longer than `max_seq_len` is an error, unless it may be cut."""
        tokens = self.tokens_to_embed(texts, truncate)
        vectors = dict(pair for indices in self.passes(tokens) for pair in self.run(tokens, indices).items())
        return np.stack([vectors[index] for index in range(len(tokens))])

    def tokens_to_embed(self, texts: object, truncate: bool) -> list[list[int]]:
        """Internal. Each text's tokens, with those that the model puts around them."""
        prepared = [self._prefix + text for text in checked_texts(texts)]
        if self._lower_case:
            prepared = [text.lower() for text in prepared]
        tokenizer = self._cutting_tokenizer if truncate else self._tokenizer
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(prepared)]
        check_lengths(tokens, self.max_seq_len)
        return tokens

    def passes(self, tokens: Sequence[list[int]]) -> Iterator[list[int]]:
        """Internal. The texts' indices, in groups that each go through `run` together. The longest come first."""
        order = sorted(range(len(tokens)), key=lambda index: -len(tokens[index]))
        budget = _TOKENS_PER_PASS.get(self._device.type, _TOKENS_PER_PASS["cuda"])
        start = 0
        while start < len(order):
            count = max(1, budget // len(tokens[order[start]]))
            yield order[start : start + count]
            start += count

    def run(self, all_tokens: Sequence[list[int]], indices: list[int]) -> dict[int, Vectors]:
        """Internal. One forward pass, which gives the vectors of the texts at `indices`."""
        import torch

        tokens = [all_tokens[index] for index in indices]
        ids = np.full((len(tokens), max(map(len, tokens))), self._pad_id)
        for row, text in zip(ids, tokens, strict=True):
            row[: len(text)] = text
        is_text = np.arange(ids.shape[1]) < np.array([[len(text)] for text in tokens])
        mask = torch.from_numpy(is_text).long().to(self._device)
        with torch.inference_mode():
            states = self._encoder(input_ids=torch.from_numpy(ids).to(self._device), attention_mask=mask)[0]
            vectors = torch.cat([_POOLINGS[mode](states, mask[..., None]) for mode in self._pooling], dim=1)
            for head in self._heads:
                vectors = head(vectors)
        return dict(zip(indices, vectors.cpu().numpy(), strict=True))

    def _add_module(self, kind: str, folder: Path) -> None:
        import torch
        from safetensors.torch import load_file

        config = _json_or_empty(folder / "config.json")
        if kind == "Pooling":
            self._pooling = _pooling_modes(config)
        elif kind == "Normalize":
            self._heads.append(torch.nn.functional.normalize)
        elif kind == "Dense":
            weights = {
                name: tensor.float().to(self._device)
                for name, tensor in load_file(folder / "model.safetensors").items()
            }
            self._heads.append(
                lambda x: torch.nn.functional.linear(x, weights["linear.weight"], weights.get("linear.bias"))
            )
            self._heads.append(getattr(torch.nn, config["activation_function"].rpartition(".")[2])())
        else:
            raise LoadError(f"{self.model} has a {kind} module, which is not supported")


def _use_onednn(encoder: "Module") -> None:
    """Have the linear layers use oneDNN. torch's default, MKL, takes up to twice as long on AMD's processors."""
    import torch

    def product(weight: "Tensor", bias: "Tensor | None", inputs: "Tensor") -> "Tensor":
        return torch.nn.functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()

    for layer in encoder.modules():
        if type(layer) is torch.nn.Linear:
            layer.weight = torch.nn.Parameter(layer.weight.detach().to_mkldnn(), requires_grad=False)
            bias = None if layer.bias is None else layer.bias.detach().to_mkldnn()
            layer.forward = partial(product, layer.weight, bias)  # type: ignore[method-assign]


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    switched_on = [
        name.removeprefix("pooling_mode_") for name in config if name.startswith("pooling_mode_") and config[name]
    ]
    older = sorted(_POOLING_SWITCHES.get(name, name) for name in switched_on)
    given = config.get("pooling_mode") or older
    modes = [given] if isinstance(given, str) else given
    if not set(modes) <= set(_POOLINGS) or not config.get("include_prompt", True):
        raise LoadError(f"this embedding model's pooling is not supported: {shown(config)}")
    return modes


def _json_or_empty(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}
