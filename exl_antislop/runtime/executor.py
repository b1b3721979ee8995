"""The contract of an executor: it runs some of a decoder's layers on one device, and holds their cache."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .checkpoint import Floats
from .forward import Inputs
from .kv_cache import CacheMode, PagePool

Integers = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]


class Span(NamedTuple):
    """The rows of a forward pass that go on one slot's sequence."""

    slot: int
    first_row: int
    rows: int


@dataclass(frozen=True)
class Batch:
    """The tokens of one forward pass, a row each, with no padding. Their slots already have the pages for them."""

    spans: list[Span]
    positions: Integers  # each row's, in its sequence
    scored: Integers  # the rows whose results are wanted
    wants_logits: bool = True  # if not, the result is the final hidden states


@dataclass(frozen=True)
class CacheLayout:
    """What every executor of a model must agree on."""

    pool: PagePool
    mode: CacheMode
    max_rows: int  # in a forward pass


class Executor(ABC):
    """A row's result must not depend on what else is in the pass: drafting and seeds rest on that."""

    @abstractmethod
    def run(self, batch: Batch, inputs: Inputs[Floats]) -> Floats:
        """The hidden states after its layers or, after the model's last, the scored rows' logits, not yet capped.

        The result holds until the next call. Raises OutOfRange if a key or a value is no finite float16.
        """

    @abstractmethod
    def copy_page(self, source: int, target: int) -> None: ...

    @abstractmethod
    def read_pages(self, pages: NDArray[np.int32]) -> Arrays:
        """A copy of what these pages hold, under names that no other run of layers has."""

    @abstractmethod
    def write_pages(self, pages: NDArray[np.int32], arrays: Arrays) -> None:
        """Fill pages from what `read_pages` gave."""

    @abstractmethod
    def save_state(self, slot: int) -> Floats:
        """The slot's recurrent state, in main memory, never to change. It is empty if no layer has one."""

    @abstractmethod
    def restore_state(self, slot: int, state: Floats | None) -> None:
        """Put back what `save_state` gave for any slot, or with None, the state before the first token."""
