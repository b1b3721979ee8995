"""GGUF files through llama.cpp's C interface, as llama-cpp-python exposes it."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ...errors import AntislopError, LoadError, import_extra
from ...models.options import LoadOptions
from ...progress import progress_bar
from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..logits import HostLogits, Logits

llama: Any = import_extra("llama_cpp", "llama-cpp")

_LOG_ERROR = 4
_errors: deque[str] = deque(maxlen=3)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())


def silence() -> None:
    """Keep llama.cpp's log off the terminal. Its last errors go into our messages instead."""
    llama.llama_log_set(_keep_errors, ctypes.c_void_p(0))
    _errors.clear()


def load(file: Path, name: str, options: LoadOptions) -> Backend:
    """Load a GGUF file. Every layer goes to the GPU, if this build has one, unless `gpu_layers` says otherwise."""
    silence()
    llama.llama_backend_init()
    has_gpu = llama.llama_supports_gpu_offload()
    if options.gpu_layers and not has_gpu:
        raise LoadError(
            "--gpu-layers needs a GPU build of llama-cpp-python. For CUDA, run: "
            'CMAKE_ARGS="-DGGML_CUDA=on" pip install --force-reinstall --no-cache-dir llama-cpp-python'
        )
    params = llama.llama_model_default_params()
    params.n_gpu_layers = 9999 if options.gpu_layers in (None, -1) else options.gpu_layers
    with progress_bar("Loading", options.progress) as report:
        params.progress_callback = llama.llama_progress_callback(lambda done, _: report(done, 1) or True)
        model = llama.llama_model_load_from_file(os.fsencode(file), params)
    if not model:
        raise LoadError(f"llama.cpp cannot load {name}: {'; '.join(_errors) or 'the file is damaged or unsupported'}")
    try:
        if llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model):
            raise LoadError(f"{name} keeps a recurrent state that cannot be rewound, so bans cannot work")
        return LlamaCppBackend(model, name, options, on_gpu=has_gpu and options.gpu_layers != 0)
    except BaseException:
        llama.llama_model_free(model)
        raise


class LlamaCppBackend(Backend):
    """A slot is a llama.cpp sequence, and all slots share a batch."""

    name = "llama_cpp"

    def __init__(self, model: Any, name: str, options: LoadOptions, on_gpu: bool) -> None:
        context = options.context(llama.llama_model_n_ctx_train(model))
        head = llama.llama_model_n_embd(model) // max(1, llama.llama_model_n_head(model))
        head = int(_metadata(model, f"{_metadata(model, 'general.architecture')}.attention.key_length") or head)
        slot_bytes = 4 * llama.llama_model_n_layer(model) * llama.llama_model_n_head_kv(model) * head * context
        chunk, spare = options.chunk_size or 512, options.spare_slots(slot_bytes, on_gpu)
        super().__init__(name, GgufTokenizer(model), CacheShape(context, chunk, options.slots, spare))

        params = llama.llama_context_default_params()
        params.n_seq_max = len(self.slots)
        params.n_ctx = len(self.slots) * -(-context // 256) * 256
        params.n_batch = params.n_ubatch = capacity = chunk + options.slots * self.max_scored
        params.n_threads = params.n_threads_batch = options.threads or _usable_cores()
        params.swa_full = True  # a sliding window that forgets cannot be rewound
        params.kv_unified = False
        self._model, self._context = model, llama.llama_init_from_model(model, params)
        if not self._context:
            raise LoadError(f"llama.cpp cannot make a cache for {name}. {self.memory_advice}", "out_of_memory")
        self._memory = llama.llama_get_memory(self._context)
        self._batch = llama.llama_batch_init(capacity, 0, 1)

    def unload(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)
        self.tokenizer.release()  # type: ignore[attr-defined]

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        batch, count = self._batch, 0
        scored: dict[Slot, range] = {}
        for slot, tokens, wanted in sorted(feeds, key=lambda feed: feed.slot.index):  # it batches neighbours only
            scored[slot] = range(count + len(tokens) - wanted, count + len(tokens))
            for position, token in enumerate(tokens, len(slot.tokens)):
                batch.token[count], batch.pos[count], batch.logits[count] = token, position, count in scored[slot]
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, slot.index
                count += 1
        batch.n_tokens = count
        if status := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}: {'; '.join(_errors)}")
        return [self._row(index) for feed in feeds for index in scored[feed.slot]]

    def _row(self, index: int) -> Logits:
        row = np.empty(self.tokenizer.size, np.float32)
        ctypes.memmove(row.ctypes.data, llama.llama_get_logits_ith(self._context, index), row.nbytes)
        return HostLogits(row)

    def _truncate(self, slot: Slot) -> None:
        if not llama.llama_memory_seq_rm(self._memory, slot.index, len(slot.tokens), -1):
            raise RuntimeError("llama.cpp cannot rewind this model's cache")

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        llama.llama_memory_seq_cp(self._memory, source.index, target.index, -1, -1)  # it copies whole sequences only
        llama.llama_memory_seq_rm(self._memory, target.index, length, -1)


class GgufTokenizer(Tokenizer):
    """The tokenizer inside a GGUF file. It lives in the model's memory, so it is the one to free the model."""

    def __init__(self, model: Any) -> None:
        self._model, self._vocabulary = model, llama.llama_model_get_vocab(model)
        self._in_use = threading.Lock()
        self.size = llama.llama_vocab_n_tokens(self._vocabulary)
        self.pieces = [self._read_piece(token) for token in range(self.size)]
        bos, eos = llama.llama_vocab_bos(self._vocabulary), llama.llama_vocab_eos(self._vocabulary)
        self.bos_id = bos if bos >= 0 else None
        self.adds_bos = llama.llama_vocab_get_add_bos(self._vocabulary)
        self.eos_ids = frozenset(t for t in range(self.size) if llama.llama_vocab_is_eog(self._vocabulary, t))
        self.control_ids = frozenset(t for t in range(self.size) if llama.llama_vocab_is_control(self._vocabulary, t))
        self.chat_template = (llama.llama_model_chat_template(model, None) or b"").decode() or None
        named = {"bos_token": bos, "eos_token": eos}
        self.template_variables = {name: self.decode([token]) if token >= 0 else "" for name, token in named.items()}

    def release(self) -> None:
        """Free the model, once no other thread is tokenising."""
        with self._in_use:
            llama.llama_model_free(self._model)
            self._vocabulary = None

    def piece(self, token: int) -> bytes:
        return self.pieces[token]

    def _read_piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(1024)
        length = llama.llama_token_to_piece(self._vocabulary, token, buffer, len(buffer), 0, True)
        return buffer[: max(length, 0)]  # type: ignore[return-value]

    def _encode(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (2 * len(data) + 2))()
        with self._in_use:
            if self._vocabulary is None:
                raise AntislopError("the engine is closed", "closed")
            count = llama.llama_tokenize(self._vocabulary, data, len(data), tokens, len(tokens), False, True)
        return list(tokens[:count])


def _metadata(model: Any, key: str) -> str:
    buffer = ctypes.create_string_buffer(256)
    llama.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or 1
    return int(min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical)
