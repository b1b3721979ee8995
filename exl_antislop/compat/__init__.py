"""The functions of the programs that this one replaces. A script changes its import, and nothing else."""

from ..text.stops import StopBuffer, StopStatus
from .antislop_sampler import chat_antislop, generate_antislop
from .exl_scripts import generate_response_fold, generate_response_stream, load_model
from .polygons import per_polygon_translate

__all__ = [
    "StopBuffer",
    "StopStatus",
    "chat_antislop",
    "generate_antislop",
    "generate_response_fold",
    "generate_response_stream",
    "load_model",
    "per_polygon_translate",
]
