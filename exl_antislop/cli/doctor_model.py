"""What `doctor MODEL` adds: the memory that a model needs, and the flags that make it fit this machine."""

from collections.abc import Iterator
from dataclasses import replace

import psutil

from ..backends.transformers import stays_packed
from ..backends.transformers.needs import CHUNK_ON_A_CARD, Needs, describe_size, measure_needs
from ..backends.transformers.placement import free_memory, place
from ..errors import LoadError, first_line
from ..models.inspection import ModelInfo
from ..models.options import LoadOptions
from .findings import Finding
from .load_options import dashed

_SMALL_CHUNK = 128
_SHORTEST_CONTEXT = 1024
_Q4_CACHE = 4.5 / 16  # bits a value with its scales, against float16's
Changes = dict[str, int]


def model_findings(model: ModelInfo, options: LoadOptions) -> Iterator[Finding]:
    """Only the config and the files' headers are read."""
    yield Finding("model", f"{model.name}, {model.describe()}")
    if model.format != "safetensors":
        files = [model.path] if model.format == "gguf" else model.path.glob("*.bin")
        yield Finding("weights", describe_size(sum(file.stat().st_size for file in files)))
        yield Finding("KV cache", "it is estimated only for a folder of .safetensors files")
        return
    fit = _Fit(model, options)
    needs = fit.needs({})
    yield Finding("weights", describe_size(needs.weights) + (", as float32" if fit.is_widened else ""))
    sizes = f"--max-seq-len {needs.context} and {needs.slots} {'slot' if needs.slots == 1 else 'slots'}"
    yield Finding("KV cache", f"{describe_size(needs.cache)} for {sizes}")
    yield Finding("fit", fit.describe(needs), "" if fit.fits(needs) else "; or ".join(fit.remedies(needs)))


class _Fit:
    """A model against the free VRAM, or against the free RAM where no card would be used."""

    def __init__(self, model: ModelInfo, options: LoadOptions) -> None:
        self._model, self._options = model, options
        self._cards = free_memory(options)
        self._ram = psutil.virtual_memory().available
        self._is_packed = stays_packed(model, options)
        self.is_widened = not self._cards and not model.quantisation

    def needs(self, changes: Changes) -> Needs:
        try:
            needs = measure_needs(self._model.path, self._options.model_copy(update=changes), self.is_widened)
        except (ValueError, AttributeError, OSError) as error:
            raise LoadError(f"the config.json of {self._model.name} is not understood: {first_line(error)}") from None
        if self._is_packed or needs.is_tied:
            return needs
        return replace(needs, head=needs.head + needs.embedding, embedding=0)  # transformers moves that to a card too

    def fits(self, needs: Needs) -> bool:
        if not self._cards:
            return _in_ram(needs) <= self._ram
        return place(needs, self._cards, None).layers_on_cards == len(needs.layers)

    def describe(self, needs: Needs) -> str:
        wanted, free, memory = _in_ram(needs), self._ram, "RAM"
        if self._cards:
            wanted, free, memory = needs.on_a_card(range(len(needs.layers))), sum(self._cards.values()), "VRAM"
        verdict = "it fits" if self.fits(needs) else "it does not fit"
        return f"{verdict}: it needs about {describe_size(wanted)} of {memory}, and {describe_size(free)} is free"

    def remedies(self, needs: Needs) -> Iterator[str]:
        """Each is enough by itself."""
        changes = self._smaller_sizes(needs)
        if changes:
            yield " ".join(f"{dashed(name)} {value}" for name, value in changes.items())
        if self._cards and self.fits(replace(needs, cache_of_layer=int(needs.cache_of_layer * _Q4_CACHE))):
            yield "--cache-mode q4, with ExLlamaV2"
        if self._cards and self._is_packed:
            layers = place(needs, self._cards, None).layers_on_cards
            yield f"--gpu-layers {layers}, which leaves {len(needs.layers) - layers} layers to the CPU"
        elif not self._model.quantisation:
            yield "make a smaller copy with `exl-antislop quantize`"
        elif not changes:
            yield "take a smaller model, or one with fewer bits"

    def _smaller_sizes(self, needs: Needs) -> Changes:
        """Give up one thing after another until the model fits, and then take back what was not needed."""
        changes: Changes = {}
        for name, value in self._sacrifices(needs):
            changes[name] = value
            if self.fits(self.needs(changes)):
                break
        else:
            return {}
        for name in list(changes):
            others = {other: value for other, value in changes.items() if other != name}
            if self.fits(self.needs(others)):
                changes = others
        return changes

    def _sacrifices(self, needs: Needs) -> Iterator[tuple[str, int]]:
        """Smaller sizes, those that are least missed first."""
        yield "chunk_size", min(_SMALL_CHUNK, self._options.chunk_size or CHUNK_ON_A_CARD)
        yield "prefix_cache", 0
        for slots in range(self._options.active_slots - 1, 0, -1):
            yield "slots", slots
        context = needs.context
        while context > _SHORTEST_CONTEXT:
            context = max(context // 2, _SHORTEST_CONTEXT)
            yield "max_seq_len", context


def _in_ram(needs: Needs) -> int:
    return needs.weights + needs.cache + needs.working
