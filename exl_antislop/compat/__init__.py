"""The functions of the programs that this one replaces. A script changes its import, and nothing else."""

from typing import NoReturn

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

# antislop-sampler's classes are parts of its own generation loop, so they have no twin here.
_REPLACEMENTS = {
    "AntiSlopSampler": "call generate_antislop or chat_antislop with the same model and tokenizer, or use Engine",
    "SlopPhraseHandler": "pass slop_phrase_prob_adjustments to generate_antislop",
    "CustomSlopPhraseStoppingCriteria": "pass slop_phrase_prob_adjustments to generate_antislop",
    "RegexValidator": "pass regex_bans to generate_antislop",
    "JSONValidator": "pass enforce_json=True to generate_antislop",
}


def __getattr__(name: str) -> NoReturn:
    if name in _REPLACEMENTS:
        raise ImportError(f"exl-antislop has no {name}. Instead, {_REPLACEMENTS[name]}; see docs/migrating.md")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
