"""Loading options, and the sizes that follow from them."""

import logging
from dataclasses import dataclass, fields

from ..errors import LoadError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
BACKENDS = ("exllamav2", "transformers", "llama_cpp")
CACHE_MODES = ("fp16", "q8", "q6", "q4")
DTYPES = ("float32", "float16", "bfloat16")

_DEFAULT_CONTEXT = 4096
_DEFAULT_PREFIX_CACHE = 1024
_MOST_SPARE_LANES = 32
_ONLY_FOR = {
    "cache_mode": ("exllamav2",),
    "gpu_split": ("exllamav2",),
    "reserve_vram": ("exllamav2",),
    "device": ("transformers",),
    "dtype": ("transformers",),
    "load_in_4bit": ("transformers",),
    "load_in_8bit": ("transformers",),
    "gpu_layers": ("llama_cpp",),
    "threads": ("transformers", "llama_cpp"),
}

logger = logging.getLogger("exl_antislop")


@dataclass(frozen=True)
class LoadOptions:
    """None leaves the choice to the backend. Memory is in MiB, except `gpu_split`, which is in GiB."""

    revision: str | None = None
    max_seq_len: int | None = None
    slots: int = 1
    chunk_size: int | None = None
    prefix_cache: int | None = None
    chat_template: str | None = None
    cache_mode: str | None = None
    gpu_split: tuple[float, ...] | None = None
    reserve_vram: int | None = None
    device: str | None = None
    dtype: str | None = None
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    gpu_layers: int | None = None
    threads: int | None = None
    progress: bool = True

    def unsupported_by(self, backend: str) -> list[str]:
        """The options that are set, and that `backend` would have to ignore."""
        given = [field.name for field in fields(self) if getattr(self, field.name) is not field.default]
        return [name for name in given if backend not in _ONLY_FOR.get(name, BACKENDS)]

    def context(self, trained: int) -> int:
        """The context length. The default is modest, since a model's own maximum rarely fits a small card."""
        if self.max_seq_len is not None and self.max_seq_len > trained:
            raise LoadError(f"--max-seq-len is {self.max_seq_len}, but this model holds at most {trained} tokens")
        return self.max_seq_len or min(trained, _DEFAULT_CONTEXT)

    def spare_lanes(self, lane_bytes: float, on_gpu: bool) -> int:
        """How many whole sequences fit the prefix cache. VRAM is scarce, so none is taken unasked."""
        default = 0 if on_gpu else _DEFAULT_PREFIX_CACHE
        budget = default if self.prefix_cache is None else self.prefix_cache
        spare = min(int(budget * 2**20 // max(lane_bytes, 1)), _MOST_SPARE_LANES)
        if self.prefix_cache and not spare:
            logger.warning("--prefix-cache %d holds no sequence: one takes %d MiB", budget, -(-lane_bytes // 2**20))
        return spare
