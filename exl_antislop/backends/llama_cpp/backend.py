"""Runs a loaded GGUF model. llama.cpp saves and restores a recurrent model's state apart from the KV cache."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from ...logits import HostLogits, Logits
from ..base import Backend, CacheShape, Feed, Slot
from ..checkpoints import MAX_BOOKMARKS, CheckpointingBackend
from .context_options import ContextOptions
from .library import ModelPointer, llama, recent_errors
from .tokenizer import GgufTokenizer

_CONTEXT_PADDING = 256  # llama.cpp gives each sequence a multiple of this
_TO_THE_END = -1

_State = NDArray[np.uint8]
_BytePointer = ctypes.POINTER(ctypes.c_uint8)
_WITHOUT_KV_CACHE = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class LlamaCppBackend(Backend):
    """A slot is a llama.cpp sequence, and all slots share a batch. It takes over the model, and frees it."""

    name = "llama_cpp"
    tokenizer: GgufTokenizer

    def __init__(self, model: ModelPointer, name: str, shape: CacheShape, threads: int, tuning: ContextOptions) -> None:
        super().__init__(name, GgufTokenizer(model), shape)
        max_rows = shape.active_slots * self.max_scored
        max_batch_tokens = shape.chunk_size + max_rows

        params = llama.llama_context_default_params()
        params.n_seq_max = shape.total_slots
        params.n_ctx = shape.total_slots * math.ceil(shape.max_seq_len / _CONTEXT_PADDING) * _CONTEXT_PADDING
        # Left alone, llama.cpp reserves a row of logits for every token of a batch. It needs one for each sequence.
        params.n_outputs_max = max(max_rows, shape.total_slots)
        params.n_batch = params.n_ubatch = max(max_batch_tokens, shape.total_slots)
        params.n_threads = params.n_threads_batch = threads
        params.swa_full = True  # a sliding window that forgets cannot be rewound
        params.kv_unified = False
        if not tuning.flash_attention:
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.rope_freq_base = tuning.rope_theta
        if tuning.rope_frequency_scale:
            params.rope_freq_scale = tuning.rope_frequency_scale
            params.rope_scaling_type = llama.LLAMA_ROPE_SCALING_TYPE_LINEAR

        self._model = model
        self._context = llama.llama_init_from_model(model, params)
        if not self._context:
            raise LoadError(f"llama.cpp cannot make a cache for {name}. {self.memory_advice}", "out_of_memory")
        tuning.attach_adapter(self._context)
        self._memory = llama.llama_get_memory(self._context)
        self._batch = llama.llama_batch_init(max_batch_tokens, 0, 1)  # no embeddings, and one sequence for each token

    def unload(self) -> None:
        self.tokenizer.close()
        self.free_cache()
        llama.llama_model_free(self._model)

    def free_cache(self) -> None:
        """Free all but the model, which is the caller's again."""
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        self._batch.n_tokens = 0
        scored: dict[Slot, range] = {}
        for feed in sorted(feeds, key=lambda feed: feed.slot.index):  # llama.cpp batches neighbouring sequences only
            scored[feed.slot] = self._add_to_batch(feed)
        status = llama.llama_decode(self._context, self._batch)
        if status:
            raise RuntimeError(f"llama_decode returned {status}: {recent_errors()}")
        return [self._row(index) for feed in feeds for index in scored[feed.slot]]

    def _add_to_batch(self, feed: Feed) -> range:
        """Append a feed's tokens, and return the places in the batch of those that are scored."""
        batch = self._batch
        index = batch.n_tokens
        batch.n_tokens += len(feed.tokens)
        scored = range(batch.n_tokens - feed.scored, batch.n_tokens)
        for position, token in enumerate(feed.tokens, start=len(feed.slot.tokens)):
            batch.token[index] = token
            batch.pos[index] = position
            batch.logits[index] = index in scored
            batch.n_seq_id[index] = 1
            batch.seq_id[index][0] = feed.slot.index
            index += 1
        return scored

    def _row(self, index: int) -> Logits:
        """A copy, since the next forward pass overwrites llama.cpp's own."""
        row = np.empty(self.tokenizer.size, np.float32)
        ctypes.memmove(row.ctypes.data, llama.llama_get_logits_ith(self._context, index), row.nbytes)
        return HostLogits(row)

    def _truncate(self, slot: Slot) -> None:
        self._cut(slot, len(slot.tokens))

    def _cut(self, slot: Slot, length: int) -> None:
        if not llama.llama_memory_seq_rm(self._memory, slot.index, length, _TO_THE_END):
            raise RuntimeError("llama.cpp cannot rewind this model's cache")

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._copy_whole(source, target)
        self._cut(target, length)

    def _copy_whole(self, source: Slot, target: Slot) -> None:
        llama.llama_memory_seq_cp(self._memory, source.index, target.index, -1, -1)  # it copies whole sequences only


class RecurrentLlamaCppBackend(CheckpointingBackend[_State], LlamaCppBackend):
    """All slots still share a batch."""

    def measure_slot(self, max_seq_len: int) -> int:
        """The bytes that a full slot and its bookmarks take. It leaves two tokens in the first slot."""
        slot = self.slots[0]
        sizes = []
        for _ in range(2):
            self.forward([Feed(slot, [0], 0)])
            sizes.append(llama.llama_state_seq_get_size(self._context, slot.index))
        bytes_per_token: int = sizes[1] - sizes[0]
        return max_seq_len * bytes_per_token + (1 + MAX_BOOKMARKS) * self._save(slot).nbytes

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
