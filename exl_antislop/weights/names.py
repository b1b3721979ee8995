"""What a folder calls the layers of a transformers model."""

from typing import NamedTuple

import transformers

from .shards import Shards

# EXL2 stores these as the layers that they are made of, in this order.
FUSED_LAYERS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# Tables that older folders hold, and that a model now computes.
COMPUTED = (".inv_freq", ".cos_cached", ".sin_cached", ".causal_mask", ".attn.bias", ".attention.bias", ".masked_bias")


class ExpertNames(NamedTuple):
    """The layers of one expert."""

    gate: str
    up: str
    down: str


class StoredNames:
    """A model with a vision tower has its text model under a prefix, and Mixtral has older names for its experts."""

    def __init__(self, shards: Shards) -> None:
        self._body, self.head = "model.", "lm_head"
        if any(name.startswith("language_model.model.") for name in shards):
            self._body, self.head = "language_model.model.", "language_model.lm_head"
        elif any(name.startswith("model.language_model.") for name in shards):
            self._body = "model.language_model."
        self._is_mixtral = any(".block_sparse_moe.experts." in name for name in shards)

    def stored(self, name: str) -> str:
        """The folder's name for a module."""
        if name == "lm_head":
            return self.head
        if self._is_mixtral:
            name = name.replace(".mlp.", ".block_sparse_moe.")
        if name.startswith("model."):
            return self._body + name.removeprefix("model.")
        return name

    def embedding(self, model: transformers.PreTrainedModel) -> str:
        """The folder's name for the token embedding."""
        embedding = model.get_input_embeddings()
        return next(self.stored(name) for name, module in model.named_modules() if module is embedding)

    def expert(self, experts: str, number: int) -> ExpertNames:
        """The layers of one of the experts that are stored under `experts`."""
        parts = ("w1", "w3", "w2") if self._is_mixtral else ("gate_proj", "up_proj", "down_proj")
        return ExpertNames(*(f"{experts}.{number}.{part}" for part in parts))

    def is_text_weight(self, tensor: str) -> bool:
        """Whether it is loaded at all. A vision tower is not."""
        return self._body == "model." or self.belongs_to_text_model(tensor)

    def belongs_to_text_model(self, tensor: str) -> bool:
        """Whether the text model must have a place for this tensor."""
        return tensor.startswith((self._body, f"{self.head}.")) and not tensor.endswith(COMPUTED)
