"""What `doctor MODEL` adds: how a model would be loaded, the memory that it needs, and the flags that make it fit."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import psutil

from ..backends import native
from ..backends.native.loading import cache_mode, make_plan
from ..backends.transformers import stays_packed
from ..errors import LoadError, first_line
from ..models.inspection import ModelInfo
from ..models.options import LoadOptions
from ..runtime.gpus import free_vram
from ..runtime.loader import Weights
from ..runtime.memory_estimate import describe_size, measure
from ..runtime.placement import Placement, place
from .findings import Finding
from .load_options import dashed

_SMALL_CHUNK = 128
_SHORTEST_CONTEXT = 1024
Changes = dict[str, int | str]


class _Choice(NamedTuple):
    placement: Placement
    slots: int


def model_findings(model: ModelInfo, options: LoadOptions) -> Iterator[Finding]:
    """Only the config and the files' headers are read."""
    yield Finding("model", f"{model.name}, {model.describe()}")
    if model.format != "safetensors":
        files = [model.path] if model.format == "gguf" else model.path.glob("*.bin")
        yield Finding("weights", describe_size(sum(file.stat().st_size for file in files)))
        yield Finding("KV cache", "it is estimated only for a folder of .safetensors files")
        return
    fit = _Fit(model, options)
    placement, slots = fit.choice({})
    estimate = placement.estimate
    yield Finding("backend", "native" if fit.is_native else "transformers")
    yield Finding("weights", describe_size(estimate.size.weights) + (", as float32" if fit.is_widened else ""))
    sizes = f"--max-seq-len {estimate.context} and {slots} {'slot' if slots == 1 else 'slots'}"
    idle = ", with the prefix cache" if estimate.sequences > slots else ""
    yield Finding("KV cache", f"{describe_size(estimate.cache())} for {sizes}{idle}")
    if placement.gpus and fit.can_be_split:
        yield Finding("placement", placement.describe())
    yield Finding("fit", fit.describe(placement), "" if fit.fits(placement) else "; or ".join(fit.remedies()))


class _Fit:
    """A model against the free VRAM, or against the free RAM where no GPU would be used."""

    def __init__(self, model: ModelInfo, options: LoadOptions) -> None:
        self._model, self._options, loader = model, options, native.NativeLoader()
        self._free = free_vram(options.device, options.gpu_layers)
        self._ram = psutil.virtual_memory().available
        self.is_native = loader.reads(model) and not (loader.reason_to_skip(model) or loader.problem(model, options))
        self.can_be_split = self.is_native or stays_packed(model, options)
        self.is_widened = not (self.is_native or self._free or model.quantisation)
        self._measure = cache(lambda mode: measure(self._weights, mode))
        if options.cache_mode and not self.is_native:
            raise LoadError(f"the size of a {options.cache_mode} cache is not estimated for {model.name}")

    def choice(self, changes: Changes) -> _Choice:
        """What the backend would choose, with these options changed."""
        options = self._options.model_copy(update=changes)
        if self.is_native:
            plan = make_plan(
                self._measure(cache_mode(options)), self._weights.spec.trained_context, options, self._free
            )
            return _Choice(plan.placement, plan.shape.active_slots)
        from ..backends.transformers.memory_estimate import estimate_memory

        try:
            estimate = estimate_memory(self._model.path, options, self.can_be_split, not self.is_widened)
        except (ValueError, AttributeError, OSError) as error:
            raise LoadError(f"the config.json of {self._model.name} is not understood: {first_line(error)}") from None
        return _Choice(place(estimate, self._free, options.gpu_layers), options.active_slots)

    def fits(self, placement: Placement) -> bool:
        if not self._free:
            return placement.estimate.in_ram() <= self._ram
        is_whole = not placement.on_cpu and not placement.experts_in_ram
        return is_whole and all(placement.vram(index) <= self._free[index] for index in placement.gpus)

    def describe(self, placement: Placement) -> str:
        estimate = placement.estimate
        wanted, free, memory = estimate.in_ram(), self._ram, "RAM"
        if self._free:
            wanted, free, memory = estimate.on_gpu(range(len(estimate.size.layers))), sum(self._free.values()), "VRAM"
        outcome = "it fits" if self.fits(placement) else "it does not all fit" if self._free else "it does not fit"
        return f"{outcome}: it needs about {describe_size(wanted)} of {memory}, and {describe_size(free)} is free"

    def remedies(self) -> Iterator[str]:
        """Each is enough by itself."""
        if changes := self._smaller_sizes():
            yield " ".join(f"{dashed(name)} {value}" for name, value in changes.items())
        if not self._model.quantisation:
            yield "make a smaller copy with `exl-antislop quantize`"
        elif not changes:
            yield "take a smaller model, or one with fewer bits"

    @cached_property
    def _weights(self) -> Weights:
        return Weights.open(self._model.path, self._model.config)

    def _fits_with(self, changes: Changes) -> bool:
        return self.fits(self.choice(changes).placement)

    def _smaller_sizes(self) -> Changes:
        """Give up one thing after another until the model fits, and then take back what was not needed."""
        changes: Changes = {}
        for name, value in self._sacrifices():
            changes[name] = value
            if self._fits_with(changes):
                break
        else:
            return {}
        for name in list(changes):
            others = {other: value for other, value in changes.items() if other != name}
            if self._fits_with(others):
                changes = others
        return changes

    def _sacrifices(self) -> Iterator[tuple[str, int | str]]:
        """Smaller sizes, those that are least missed first."""
        placement, slots = self.choice({})
        if self._options.gpu_layers and self._free:
            yield "gpu_layers", -1
        yield "chunk_size", min(_SMALL_CHUNK, self._options.chunk_size or _SMALL_CHUNK)
        yield "prefix_cache", 0
        if self.is_native:
            yield "cache_mode", "q8"
        for fewer in range(slots - 1, 0, -1):
            yield "slots", fewer
        context = placement.estimate.context
        while context > _SHORTEST_CONTEXT:
            context = max(context // 2, _SHORTEST_CONTEXT)
            yield "max_seq_len", context
