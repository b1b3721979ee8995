"""Embeddings that are pooled from the loaded model's hidden states, and what they share with an embedding model's."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..backends.base import Backend, Slot
from ..errors import AntislopError, InvalidRequest, shown
from ..fields import listed
from .prefix_cache import PrefixCache

Vectors = NDArray[np.float32]


def checked_texts(given: object) -> list[str]:
    """A request's texts. A lone one stands for a list of one."""
    texts = listed(given)
    limits.check("texts to embed", len(texts), limits.EMBEDDED_TEXTS)
    strings = [text for text in texts if isinstance(text, str)]
    if not texts or len(strings) < len(texts):
        raise InvalidRequest(f"the input must be a string or a list of strings, got {shown(given)}")
    limits.check("characters to embed", sum(map(len, strings)), limits.PROMPT_CHARACTERS)
    for number, text in enumerate(strings, 1):
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidRequest(f"text {number} has half of a surrogate pair") from None
    return strings


def check_lengths(tokens: Sequence[list[int]], max_seq_len: int) -> None:
    """Refuse a text that does not fit, or that has nothing to pool."""
    for number, text in enumerate(tokens, 1):
        if not text:
            raise InvalidRequest(f"text {number} is empty")
        if len(text) > max_seq_len:
            raise InvalidRequest(
                f"text {number} has {len(text)} tokens, and the model reads {max_seq_len}; split it, or set truncate",
                "context_length_exceeded",
            )


class EmbeddingJob:
    """One text on its way through the model. It waits for a slot as a generation does, and is read a chunk a step.

    Its `vector` is the mean of the final hidden states, scaled to length 1.
    """

    slot: Slot
    _slots: PrefixCache

    def __init__(self, tokens: list[int], client: Hashable) -> None:
        self.client = client
        self.cancelled = False
        self.vector: Future[Vectors] = Future()
        self.vector.set_running_or_notify_cancel()  # only the scheduler ends it
        self._tokens = tokens
        self._sum: Vectors = np.zeros((), np.float32)
        self._read = 0

    @property
    def unread(self) -> int:
        """How many tokens are left."""
        return len(self._tokens) - self._read

    @property
    def finished(self) -> bool:
        """Whether nothing is left to compute."""
        return not self.unread

    def start(self, slots: PrefixCache) -> None:
        """Take an empty slot, since every token's state is needed."""
        self._slots = slots
        self.slot = slots.acquire(self._tokens, reuse=False)

    def read_chunk(self, backend: Backend, chunk_size: int) -> None:
        """Run one forward pass."""
        states = backend.hidden_states(self.slot, self._tokens[self._read : self._read + chunk_size])
        self._read += len(states)
        self._sum = self._sum + states.sum(axis=0)

    def stop(self) -> None:
        """Give the slot back empty, so that the next text takes it and not another conversation's."""
        self._slots.release(self.slot, keep=False)

    def report_end(self, error: AntislopError | None = None) -> None:
        """Complete `vector`."""
        if error or not self.finished:
            self.vector.set_exception(error or AntislopError("the engine is closed", "closed"))
        else:
            self.vector.set_result(self._sum / np.linalg.norm(self._sum))
