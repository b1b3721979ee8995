"""Loads a GGUF file, and sizes its KV cache."""

import os
from dataclasses import replace
from pathlib import Path

from ...errors import LoadError
from ...models.options import LoadOptions
from ...progress import progress_bar
from ...runtime.cpu.processors import default_threads
from ..base import Backend, CacheShape
from .backend import LlamaCppBackend, RecurrentLlamaCppBackend
from .context_options import context_options_for
from .library import ModelPointer, head_width, llama, recent_errors, silence

_ALL_LAYERS = 9999
_DEFAULT_CHUNK_SIZE = 512
_FLOAT16_BYTES = 2
_TRIAL_SHAPE = CacheShape(max_seq_len=16, chunk_size=16)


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
        return _backend_for(model, name, options, on_gpu=has_gpu and options.gpu_layers != 0)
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


def _backend_for(model: ModelPointer, name: str, options: LoadOptions, on_gpu: bool) -> Backend:
    max_seq_len = options.context(llama.llama_model_n_ctx_train(model))
    threads = options.threads or default_threads()
    tuning = replace(context_options_for(model, options), flash_attention=on_gpu)

    def shape(slot_bytes: int) -> CacheShape:
        spare_slots = options.spare_slots(slot_bytes, on_gpu)
        return CacheShape(max_seq_len, options.chunk_size or _DEFAULT_CHUNK_SIZE, options.active_slots, spare_slots)

    if llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model):
        trial = RecurrentLlamaCppBackend(model, name, _TRIAL_SHAPE, threads, tuning)
        try:
            slot_bytes = trial.measure_slot(max_seq_len)
        finally:
            trial.free_cache()
        return RecurrentLlamaCppBackend(model, name, shape(slot_bytes), threads, tuning)
    keys_per_token = llama.llama_model_n_layer(model) * llama.llama_model_n_head_kv(model) * head_width(model)
    slot_bytes = 2 * keys_per_token * _FLOAT16_BYTES * max_seq_len  # there are as many values as keys
    return LlamaCppBackend(model, name, shape(slot_bytes), threads, tuning)
