"""Replays a packed decoder layer on a card as CUDA graphs.

For a few rows, launching a layer's fifty small kernels from Python takes several times as long as running them. So they
are recorded once and replayed. Attention cannot be recorded, since the cache differs from pass to pass: the layer is
recorded as one graph before it and one after.
"""

import gc
import inspect
import logging
from collections.abc import Callable
from functools import partial

import torch

from ...errors import first_line
from .batched import Attend, AttentionCall
from .placement import Placement

_MOST_ROWS = 8  # each number of rows keeps buffers of its own, and beyond this the products take most of the time
_TOLERANCE = 1e-3
Rotations = tuple[torch.Tensor, torch.Tensor]
Forward = Callable[..., torch.Tensor]

logger = logging.getLogger("exl_antislop")


def replay_layers(model: torch.nn.Module, placement: Placement) -> None:
    """Have the layers that are on cards record and replay their small passes. They must run under BatchedBackend."""
    for card, numbers in placement.cards.items():
        recorder = _Recorder(card)
        for number in numbers:
            layer = model.get_submodule(f"model.layers.{number}")
            if _can_replay(layer):
                layer.forward = _ReplayedLayer(layer.forward, recorder)


def _can_replay(layer: torch.nn.Module) -> bool:
    """Not where the tokens decide which experts run. Nor Gemma 3 in transformers 4, which takes two rotations."""
    has_experts = any(name.endswith("experts") for name, _ in layer.named_modules())
    return not has_experts and "position_embeddings" in inspect.signature(layer.forward).parameters


class _Recorder:
    """Makes the recordings of one card, which share a pool of memory. After one fails, it makes no more."""

    def __init__(self, card: torch.device) -> None:
        self._card, self._stream, self._pool = card, torch.cuda.Stream(card), torch.cuda.graph_pool_handle()
        self._has_failed = False

    def record(
        self, forward: Forward, inputs: tuple[torch.Tensor, ...], attend: Attend, expected: torch.Tensor
    ) -> "_Recording | None":
        """A recording whose replay gives `expected`, or None. Attending again only stores the same keys again."""
        if self._has_failed:
            return None
        try:
            with torch.cuda.stream(self._stream):
                recording = _Recording(forward, inputs, self._pool)
            if (recording.replay(inputs, attend) - expected).norm().item() <= _TOLERANCE * expected.norm().item():
                return recording
            problem = "a replay gives another result"
        except RuntimeError as error:
            problem = first_line(error)
        logger.warning("CUDA graphs cannot be used on %s, so tokens come more slowly: %s", self._card, problem)
        self._has_failed = True
        return None


class _ReplayedLayer:
    """Stands in for a layer's `forward`."""

    def __init__(self, forward: Forward, recorder: _Recorder) -> None:
        self._forward, self._recorder = forward, recorder
        self._recordings: dict[int, _Recording | None] = {}

    def __call__(
        self, hidden: torch.Tensor, *, position_embeddings: Rotations, attend: Attend, **keywords: object
    ) -> torch.Tensor:
        rows, inputs = hidden.shape[1], (hidden, *position_embeddings)
        if recording := self._recordings.get(rows):
            return recording.replay(inputs, attend)
        # This loads the kernels, which a recording cannot do.
        result = self._forward(hidden, position_embeddings=position_embeddings, attend=attend, **keywords)
        if rows <= _MOST_ROWS:
            self._recordings[rows] = self._recorder.record(partial(self._forward, **keywords), inputs, attend, result)
        return result


class _Recording:
    """One layer's pass over some number of rows. Its result holds only until the next replay on the card."""

    def __init__(self, forward: Forward, inputs: tuple[torch.Tensor, ...], pool: tuple[int, int]) -> None:
        self._pool = pool
        self._inputs = [torch.empty_like(tensor) for tensor in inputs]
        self._graphs: list[torch.cuda.CUDAGraph] = []
        hidden, *rotations = self._inputs
        was_collecting = gc.isenabled()
        gc.disable()  # freeing some other model's graph would spoil the recording
        try:
            self._begin_graph()
            self._result = forward(hidden, position_embeddings=tuple(rotations), attend=self._skip_attention)
        finally:
            if was_collecting:
                gc.enable()
            self._graphs[-1].capture_end()

    def replay(self, inputs: tuple[torch.Tensor, ...], attend: Attend) -> torch.Tensor:
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        before, after = self._graphs
        before.replay()
        self._attended.copy_(attend(self._call))
        after.replay()
        return self._result

    def _begin_graph(self) -> None:
        self._graphs.append(torch.cuda.CUDAGraph())
        self._graphs[-1].capture_begin(self._pool, capture_error_mode="thread_local")  # type: ignore[arg-type]

    def _skip_attention(self, call: AttentionCall) -> torch.Tensor:
        self._call = call
        _, heads, rows, size = call.query.shape
        self._attended = call.query.new_empty((1, rows, heads, size))
        self._graphs[-1].capture_end()
        self._begin_graph()
        return self._attended
