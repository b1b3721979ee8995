"""What a request's reply may consist of, given the model's chat template."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InvalidRequest
from ...text.parts import ReplyParser
from ...text.reasoning import ReasoningFormat, reasoning_format
from ...text.tools.formats import HERMES, ToolCallConfig, native_tools, tool_format
from ...tokenizers import chat
from ...tokenizers.base import Tokenizer
from .prompt import is_longer
from .settings import Settings


@dataclass(frozen=True)
class Reply:
    """The markup that is looked for in a reply. By default there is none, and all of it is the answer."""

    thoughts: ReasoningFormat | None = None
    calling: ToolCallConfig | None = None
    so_far: str = ""  # the end of the prompt that already belongs to the reply

    def splitter(self, structured: bool) -> ReplyParser | None:
        """What tells this reply's parts apart, if it can have any."""
        if self.thoughts is None and self.calling is None:
            return None
        return ReplyParser(self.thoughts, self.calling, structured)


def calling_for(settings: Settings, tokenizer: Tokenizer) -> ToolCallConfig | None:
    """The calls that the reply may make. A model whose template has no format for them is taught the commonest."""
    if not settings.offered_tools:
        return None
    call_format = tool_format(tokenizer.template_for(with_tools=True)) or HERMES
    tools = {tool.name: tool for tool in settings.offered_tools}
    parallel = settings.parallel_tool_calls and not settings.tool_choice.once
    return ToolCallConfig(call_format, tools, parallel, settings.stream_tool_calls)


def template_variables(settings: Settings, calling: ToolCallConfig | None) -> dict[str, object]:
    """What the request hands to the chat template."""
    variables: dict[str, object] = {}
    if settings.reasoning_effort is not None:
        variables["reasoning_effort"] = settings.reasoning_effort
        variables["enable_thinking"] = settings.reasoning_effort != "none"
    if calling:
        variables["tools"] = [tool.definition for tool in calling.tools.values()]
    return variables | settings.chat_template_kwargs


def check_room_for_tools(settings: Settings, tokenizer: Tokenizer, calling: ToolCallConfig, max_seq_len: int) -> None:
    """Name the tools if no chat at all would fit beside them. Some front ends attach thousands of tokens of them."""
    shortest = tokenizer.render_chat([{"role": "user", "content": "Hi"}], template_variables(settings, calling))
    if is_longer(shortest, max_seq_len - 1, tokenizer):
        raise InvalidRequest(
            f"the request's {len(calling.tools)} tools alone take more than the {max_seq_len} tokens that the context "
            "holds; turn some off in the client, or raise --max-seq-len",
            "context_length_exceeded",
        )


def warnings_for(settings: Settings, tokenizer: Tokenizer, calling: ToolCallConfig | None) -> tuple[str, ...]:
    """What the request asked of a template that cannot give it."""
    template = tokenizer.template_for(with_tools=calling is not None)
    warnings = []
    if calling and settings.messages is not None and not native_tools(template):
        warnings.append("this model's chat template has no tools in a known format, so the system message lists them")
    if settings.messages is None and (settings.reasoning_effort or settings.chat_template_kwargs):
        return (*warnings, "reasoning_effort and chat_template_kwargs have no effect on a prompt: they need messages")
    if settings.reasoning_effort and "reasoning_effort" not in template and "enable_thinking" not in template:
        warnings.append("reasoning_effort has no effect: this model's chat template does not read it")
    unread = [name for name in settings.chat_template_kwargs if name not in template]
    if unread:
        warnings.append(f"this model's chat template does not read {', '.join(unread)[:200]} of chat_template_kwargs")
    return tuple(warnings)


def reply_for(settings: Settings, tokenizer: Tokenizer, prompt: Sequence[int], calling: ToolCallConfig | None) -> Reply:
    """The reply that follows `prompt`."""
    if not settings.splits_reasoning:
        return Reply(calling=calling)
    template = tokenizer.template_for(with_tools=calling is not None)
    thoughts = reasoning_format(template, tokenizer.control_tokens)
    text = tokenizer.decode(prompt)
    if settings.messages is None:
        return Reply(thoughts, calling, _last_thought_onwards(text, thoughts, tokenizer))
    begun = chat.reply_so_far(template, settings.messages) or ""
    generation_prompt = text.rstrip().removesuffix(begun.strip())
    return Reply(thoughts, calling, chat.thought_tags_at_end(generation_prompt, thoughts) + begun)


def _last_thought_onwards(prompt: str, thoughts: ReasoningFormat, tokenizer: Tokenizer) -> str:
    """The end of a plain prompt, from a thought that is still open, or from one that has just been closed."""
    _, opener, rest = prompt.rpartition(thoughts.opener)
    if not opener or thoughts.closer in rest or any(name in rest for name in tokenizer.control_tokens):
        return chat.thought_tags_at_end(prompt, thoughts)
    return opener + rest
