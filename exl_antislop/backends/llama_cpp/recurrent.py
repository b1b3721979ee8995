"""Recurrent and hybrid GGUF models. llama.cpp saves and restores their state apart from the KV cache."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from ..base import Feed, Slot
from ..checkpoints import MOST_BOOKMARKS, CheckpointingBackend
from .backend import LlamaCppBackend
from .library import llama, recent_errors

_State = NDArray[np.uint8]
_BytePointer = ctypes.POINTER(ctypes.c_uint8)
_WITHOUT_KV_CACHE = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class RecurrentBackend(CheckpointingBackend[_State], LlamaCppBackend):
    """All slots still share a batch."""

    def measure_slot(self, max_seq_len: int) -> int:
        """The bytes that a full slot and its bookmarks take. It leaves two tokens in the first slot."""
        slot = self.slots[0]
        sizes = []
        for _ in range(2):
            self.forward([Feed(slot, [0], 0)])
            sizes.append(llama.llama_state_seq_get_size(self._context, slot.index))
        bytes_a_token: int = sizes[1] - sizes[0]
        return max_seq_len * bytes_a_token + (1 + MOST_BOOKMARKS) * self._save(slot).nbytes

    def _save(self, slot: Slot) -> _State:
        size = llama.llama_state_seq_get_size_ext(self._context, slot.index, _WITHOUT_KV_CACHE)
        state = np.empty(size, np.uint8)
        address = state.ctypes.data_as(_BytePointer)
        if not llama.llama_state_seq_get_data_ext(self._context, address, size, slot.index, _WITHOUT_KV_CACHE):
            raise RuntimeError(f"llama.cpp cannot save this model's state: {recent_errors()}")
        return state

    def _restore(self, slot: Slot, length: int, state: _State) -> None:
        address = state.ctypes.data_as(_BytePointer)
        if not llama.llama_state_seq_set_data_ext(self._context, address, state.nbytes, slot.index, _WITHOUT_KV_CACHE):
            raise RuntimeError(f"llama.cpp cannot restore this model's state: {recent_errors()}")
        self._cut(slot, length)  # allowed only now that the state is no further on

    def _clear(self, slot: Slot) -> None:
        self._cut(slot, 0)

    def _duplicate(self, source: Slot, target: Slot) -> None:
        self._copy_whole(source, target)
