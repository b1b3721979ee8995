"""Runs a streaming generator that the caller made with ExLlamaV2's own classes."""

from pathlib import Path

from ...errors import LoadError
from ...models.inspection import inspect_model
from ...runtime.rope import Rope
from ...tokenizers.base import Tokenizer
from ..base import CacheShape
from . import upstream
from .architecture import read_architecture
from .mending import is_mended, mend_layers
from .rope import fill_rope_tables
from .streaming import StreamingBackend
from .tensors import check_packing


class BorrowedBackend(StreamingBackend):
    """It mends the caller's model as it would its own, and leaves the generator usable."""

    def __init__(self, generator: upstream.StreamingGenerator, tokenizer: Tokenizer) -> None:
        config, cache = generator.model.config, generator.cache
        if not is_mended(generator.model):
            _mend(generator)
            generator.sequence_ids = None  # what is cached was read wrongly
        shape = CacheShape(min(config.max_seq_len, cache.max_seq_len), config.max_input_len)
        super().__init__(generator.model, cache, config.model_dir, tokenizer, shape)
        self.generators = [generator]
        self.loras = generator.active_loras or None
        if generator.sequence_ids is not None and len(generator.sequence_ids) == 1:
            self.slots[0].tokens = generator.sequence_ids[0, : cache.current_seq_len].tolist()
        self._truncate(self.slots[0])

    def unload(self) -> None:
        """The model is the caller's."""


def _mend(generator: upstream.StreamingGenerator) -> None:
    model = generator.model
    folder = inspect_model(Path(model.config.model_dir), model.config.model_dir)
    try:
        architecture = read_architecture(folder)
        check_packing(folder, model.config)
        if not _caller_scaled_positions(model.config, architecture.ropes[0]):
            fill_rope_tables(model, architecture.ropes)
    except LoadError as error:
        raise LoadError(f"{folder.name} cannot be run with exllamav2: {error}") from None
    mend_layers(model, architecture)
    if generator.active_loras:  # a layer that was reloaded has lost them
        model.update_loras()


def _caller_scaled_positions(config: upstream.Config, rope: Rope) -> bool:
    """Whether the caller stretched the context with ExLlamaV2's own settings. Their tables are then left alone."""
    from_the_folder = (1, rope.parameters.factor)
    return config.scale_alpha_value != 1 or config.scale_pos_emb not in from_the_folder
