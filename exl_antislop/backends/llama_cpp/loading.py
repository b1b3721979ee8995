"""Loads a GGUF file, and sizes its KV cache."""

import os
from pathlib import Path

import psutil

from ...errors import LoadError
from ...models.options import LoadOptions
from ...progress import progress_bar
from ..base import Backend, CacheShape
from .backend import LlamaCppBackend
from .library import ModelPointer, llama, metadata, recent_errors, silence

_ALL_LAYERS = 9999
_DEFAULT_CHUNK_SIZE = 512
_FLOAT16_BYTES = 2


def load(file: Path, name: str, options: LoadOptions) -> Backend:
    """Every layer goes to the GPU, if this build has one, unless `gpu_layers` says otherwise."""
    silence()
    llama.llama_backend_init()
    has_gpu = llama.llama_supports_gpu_offload()
    if options.gpu_layers and not has_gpu:
        raise LoadError(
            "--gpu-layers needs a GPU build of llama-cpp-python. For CUDA, run: "
            'CMAKE_ARGS="-DGGML_CUDA=on" pip install --force-reinstall --no-cache-dir llama-cpp-python'
        )
    model = _load_weights(file, name, options)
    try:
        if llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model):
            raise LoadError(f"{name} keeps a recurrent state that cannot be rewound, so bans cannot work")
        shape = _cache_shape(model, options, on_gpu=has_gpu and options.gpu_layers != 0)
        return LlamaCppBackend(model, name, shape, options.threads or _usable_cores())
    except BaseException:
        llama.llama_model_free(model)
        raise


def _load_weights(file: Path, name: str, options: LoadOptions) -> ModelPointer:
    params = llama.llama_model_default_params()
    params.n_gpu_layers = _ALL_LAYERS if options.gpu_layers in (None, -1) else options.gpu_layers
    with progress_bar("Loading", options.progress) as report:

        def on_progress(fraction: float, _: object) -> bool:
            report(fraction, 1)
            return True  # go on loading

        params.progress_callback = llama.llama_progress_callback(on_progress)
        model = llama.llama_model_load_from_file(os.fsencode(file), params)
    if not model:
        raise LoadError(f"llama.cpp cannot load {name}: {recent_errors() or 'the file is damaged or unsupported'}")
    return ModelPointer(model)


def _cache_shape(model: ModelPointer, options: LoadOptions, on_gpu: bool) -> CacheShape:
    max_seq_len = options.context(llama.llama_model_n_ctx_train(model))
    keys_a_token = llama.llama_model_n_layer(model) * llama.llama_model_n_head_kv(model) * _head_width(model)
    slot_bytes = 2 * keys_a_token * _FLOAT16_BYTES * max_seq_len  # there are as many values as keys
    return CacheShape(
        max_seq_len=max_seq_len,
        chunk_size=options.chunk_size or _DEFAULT_CHUNK_SIZE,
        active_slots=options.slots,
        spare_slots=options.spare_slots(slot_bytes, on_gpu),
    )


def _head_width(model: ModelPointer) -> int:
    architecture = metadata(model, "general.architecture")
    stated = metadata(model, f"{architecture}.attention.key_length")
    if stated:
        return int(stated)
    return int(llama.llama_model_n_embd(model) // max(1, llama.llama_model_n_head(model)))


def _usable_cores() -> int:
    cores: int = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return cores
