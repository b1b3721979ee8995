"""Closes a thought that has used up its budget, as the model itself would have."""

from ..tokenizers.base import Tokenizer
from ..tokenizers.chat import thought_spacing
from .request.prepare import Request


def closing_tokens(request: Request, tokenizer: Tokenizer, last_token: int, pending: str, message: str) -> list[int]:
    """The `message`, and then the closing tag with what its template writes around that.

    `pending` is what the model has written that may be the start of the tag.
    """
    thoughts, calling = request.reply.thoughts, request.reply.calling
    assert thoughts
    controls = tokenizer.control_tokens.values()
    spacing = thought_spacing(tokenizer.template_for(with_tools=calling is not None), thoughts)
    # gpt-oss names the next message's channel, which may be that of a call.
    after = spacing.after_closer + thoughts.turn_header + ("" if calling else thoughts.answer_header)
    closer = tokenizer.spell_markup(thoughts.closer.encode(), controls)
    if len(closer) > 1 and pending and thoughts.closer.startswith(pending):
        return tokenizer.spell_markup((thoughts.closer.removeprefix(pending) + after).encode(), controls)
    message = message.partition(thoughts.closer)[0]  # Qwen's own example has the tag in it
    ending = message.encode() or tokenizer.piece(last_token)
    before = "" if ending.endswith(spacing.before_closer.encode()) else spacing.before_closer
    lead = tokenizer.spell_markup((message + before).encode(), ())
    return [*lead, *closer, *tokenizer.spell_markup(after.encode(), controls)]
