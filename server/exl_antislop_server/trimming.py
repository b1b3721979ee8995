"""Cuts a prompt that is too long."""

from exl_antislop import Engine


def room_for_prompt(engine: Engine, max_tokens: object) -> int:
    """How long a prompt may be beside its reply. A reply of no stated or no possible length gets half."""
    context = engine.max_seq_len
    if isinstance(max_tokens, int) and 0 < max_tokens < context - 1:
        return context - max_tokens
    return context - context // 2


def left_trimmed(engine: Engine, tokens: list[int], length: int) -> list[int]:
    """The last `length` tokens. A BOS stays in front, since models go wrong without it."""
    if len(tokens) <= length:
        return tokens
    head = tokens[:1] if length and tokens[0] == engine.tokenizer.bos_id else []
    return head + tokens[len(tokens) - length + len(head) :]
