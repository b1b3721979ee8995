"""Stream text from a local language model, with stops that never leak and bans enforced by rewinding.

The names below are the public interface, with `exl_antislop.client`, `exl_antislop.translate` and
`exl_antislop.compat`. Every other module is internal.
"""

from .engine.embedding_model import EmbeddingModel
from .engine.engine import Engine
from .errors import AntislopError
from .generation.events import Done, Held, Reasoning, Released, Rewound, ToolCall, ToolCallDelta, Usage
from .slop.lists import load_slop_list
from .slop.regex_lists import load_regex_list
from .text.stops import StopBuffer, StopStatus

__version__ = "0.2.0"

__all__ = [
    "AntislopError",
    "Done",
    "EmbeddingModel",
    "Engine",
    "Held",
    "Reasoning",
    "Released",
    "Rewound",
    "StopBuffer",
    "StopStatus",
    "ToolCall",
    "ToolCallDelta",
    "Usage",
    "load_regex_list",
    "load_slop_list",
]
