"""llama.cpp's C interface, as llama-cpp-python exposes it, and its log."""

import ctypes
from collections import deque
from typing import Any, NewType

from ...errors import import_extra

llama: Any = import_extra("llama_cpp", "llama-cpp")  # an optional package, whose types may be absent

ModelPointer = NewType("ModelPointer", int)

_LOG_LEVEL_ERROR = 4
_errors: deque[str] = deque(maxlen=3)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_LEVEL_ERROR:
        _errors.append(text.decode(errors="replace").strip())


def silence() -> None:
    """Keep llama.cpp's log off the terminal, and start collecting its errors afresh."""
    llama.llama_log_set(_keep_errors, ctypes.c_void_p(0))
    _errors.clear()


def recent_errors() -> str:
    """The last errors that llama.cpp logged, for use in our own messages."""
    return "; ".join(_errors)


def metadata(model: ModelPointer, key: str) -> str:
    """A value from the GGUF file's header, or an empty string."""
    buffer = ctypes.create_string_buffer(256)
    llama.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def setting(model: ModelPointer, key: str) -> str:
    """`metadata` under the name of the model's architecture, where its sizes are."""
    return metadata(model, f"{metadata(model, 'general.architecture')}.{key}")


def head_width(model: ModelPointer) -> int:
    """How many numbers an attention head's key has."""
    stated = setting(model, "attention.key_length")
    if stated:
        return int(stated)
    return int(llama.llama_model_n_embd(model) // max(1, llama.llama_model_n_head(model)))
