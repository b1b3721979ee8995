"""Replays a packed decoder layer on a card as CUDA graphs.

For a few rows, launching a layer's fifty small kernels from Python takes several times as long as running them. So they
are recorded once and replayed. Attention cannot be recorded, since the cache differs from pass to pass: the layer is
recorded as one graph before it and one after.
"""

import gc
from collections.abc import Callable
from functools import partial

import torch

from .batched import Attend, AttentionCall
from .placement import Placement

_MOST_ROWS = 16
Rotations = tuple[torch.Tensor, torch.Tensor]


def replay_layers(model: torch.nn.Module, placement: Placement) -> None:
    """Have the layers that are on cards record and replay their small passes. They must run under BatchedBackend."""
    for card, numbers in placement.cards.items():
        stream, pool = torch.cuda.Stream(card), torch.cuda.graph_pool_handle()
        for number in numbers:
            layer = model.get_submodule(f"model.layers.{number}")
            # In a mixture of experts, which kernels run depends on the tokens.
            if not any(name.endswith("experts") for name, _ in layer.named_modules()):
                layer.forward = _ReplayedLayer(layer.forward, stream, pool)


class _ReplayedLayer:
    """Stands in for a layer's `forward`. All layers of a card share one pool of memory for their graphs."""

    def __init__(self, forward: Callable[..., torch.Tensor], stream: torch.cuda.Stream, pool: tuple[int, int]) -> None:
        self._forward, self._stream, self._pool = forward, stream, pool
        self._seen: set[int] = set()
        self._recordings: dict[int, _Recording] = {}

    def __call__(
        self, hidden: torch.Tensor, *, position_embeddings: Rotations, attend: Attend, **keywords: object
    ) -> torch.Tensor:
        rows = hidden.shape[1]
        if rows > _MOST_ROWS or rows not in self._seen:  # the first pass loads kernels, which a recording must not
            self._seen.add(rows)
            return self._forward(hidden, position_embeddings=position_embeddings, attend=attend, **keywords)
        inputs = (hidden, *position_embeddings)
        if rows not in self._recordings:
            with torch.cuda.stream(self._stream):
                self._recordings[rows] = _Recording(partial(self._forward, **keywords), inputs, self._pool)
        return self._recordings[rows].replay(inputs, attend)


class _Recording:
    """One layer's pass over some number of rows. Its result holds only until the next replay on the card."""

    def __init__(
        self, forward: Callable[..., torch.Tensor], inputs: tuple[torch.Tensor, ...], pool: tuple[int, int]
    ) -> None:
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
