"""Turns settings into a request that is ready to run. All the slow checks happen here, off the model thread."""

from dataclasses import dataclass

from ..errors import InvalidRequest
from ..text.bans import Bans
from ..text.regexes import RegexMatcher
from ..text.stops import StopMatcher
from ..text.transcript import Transcript
from ..tokenizers.base import Tokenizer
from .settings import Settings


@dataclass(frozen=True)
class Request:
    """`healed` is the end of the prompt that was taken off, for the first token to write again."""

    settings: Settings
    prompt: list[int]
    max_tokens: int
    healed: bytes


def prepare_request(settings: Settings, tokenizer: Tokenizer, max_seq_len: int) -> Request:
    """Tokenise the prompt, and check it against the model."""
    prompt = _prompt_tokens(settings, tokenizer)
    named = {
        "prompt": prompt,
        "stop": [stop for stop in settings.stop if isinstance(stop, int)],
        "logit_bias": list(settings.logit_bias),
        "banned_tokens": settings.banned_tokens,
    }
    for name, tokens in named.items():
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < tokenizer.size:
                raise InvalidRequest(f"{name} holds token {token}, but this model's are 0 to {tokenizer.size - 1}")
    if len(prompt) >= max_seq_len:
        raise InvalidRequest(
            f"the prompt has {len(prompt)} tokens, and the context holds {max_seq_len} with the reply; "
            "shorten the prompt or raise --max-seq-len",
            "context_length_exceeded",
        )
    healed = b""
    if settings.token_healing and len(prompt) > 1 and prompt[-1] not in tokenizer.control_ids:
        healed = tokenizer.piece(prompt.pop())
    room = max_seq_len - len(prompt)
    return Request(settings, prompt, room if settings.max_tokens is None else min(settings.max_tokens, room), healed)


def transcript_for(request: Request, tokenizer: Tokenizer) -> Transcript:
    """An empty transcript under the request's stops and bans."""
    settings = request.settings
    phrases = [settings.banned_strings.matcher("literal")]
    if settings.antislop_enabled:
        phrases.append(settings.slop_phrases.matcher(settings.match, hard_only=settings.adjustment_strength == 0))
    regexes = RegexMatcher(settings.regex_bans, settings.regex_window) if settings.regex_bans else None
    stops = StopMatcher([stop for stop in settings.stop if isinstance(stop, str)], settings.stop_case_sensitive)
    ending = b"".join(b"\n" if t in tokenizer.control_ids else tokenizer.piece(t) for t in request.prompt[-4:])
    return Transcript(stops, Bans(phrases, regexes), (ending + request.healed).decode(errors="replace")[-1:])


def _prompt_tokens(settings: Settings, tokenizer: Tokenizer) -> list[int]:
    if settings.messages is not None:
        tokens = tokenizer.encode(tokenizer.render_chat(settings.messages))  # a template writes its own BOS
    elif isinstance(settings.prompt, str):
        tokens = tokenizer.encode(settings.prompt, add_bos=settings.add_bos_token)
    else:
        tokens = list(settings.prompt or ())
    if not tokens and tokenizer.bos_id is None:
        raise InvalidRequest("the prompt is empty, and this model has no BOS token to start from")
    return tokens or [tokenizer.bos_id or 0]
