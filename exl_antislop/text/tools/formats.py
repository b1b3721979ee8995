"""How each family of models writes a tool call: a table, read from their chat templates."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from . import readers
from .calls import ToolCall
from .readers import GEMMA_QUOTE, Tools


@dataclass(frozen=True)
class Pairs:
    """How arguments are written if they are not one JSON object."""

    before_value: str  # KEY stands for the parameter's name
    after_value: str = ""
    separator: str = ""
    quote: str | None = ""  # what stands around a string, with nothing escaped; None for JSON's strings

    def written(self, key: str, value: object) -> str:
        """One argument."""
        before = self.before_value.replace("KEY", key)
        if isinstance(value, str) and self.quote is not None:
            return before + self.quote + value + self.quote + self.after_value
        return before + _json(value) + self.after_value


@dataclass(frozen=True)
class ToolFormat:
    """One way to write calls. A block runs from an opener to `closer`, or to the end if there is none."""

    name: str
    signs: tuple[str, ...]  # a template that holds all of these writes this format
    openers: tuple[str, ...]
    closer: str
    read: Callable[[str, Tools], Iterator[ToolCall]]  # takes what lies between the tags
    # A required call is held to this form: `block` around one or more of `call`, with `separator` between them.
    call: str
    block: str = "CALLS"
    separator: str | None = "\n"  # None if a reply can have only one call
    pairs: Pairs | None = None
    opener_is_content: bool = False  # `read` needs the opener too
    only_at_start: bool = False  # the opener is ordinary text once an answer has begun
    # What the template wants of the calls in a conversation's history.
    in_content: bool = False
    short_ids: bool = False

    def calls_in(self, block: str, tools: Tools) -> tuple[ToolCall, ...]:
        """The calls in a block that starts with its opener and lacks its closer. Raises ValueError if malformed."""
        if not self.opener_is_content:
            block = block.removeprefix(next(opener for opener in self.openers if block.startswith(opener)))
        try:
            calls = tuple(self.read(block, tools))
        except RecursionError as error:
            raise ValueError("the arguments are nested too deeply") from error
        if not calls or any(call.name not in tools for call in calls):
            raise ValueError("the block must call tools that were offered")
        return calls

    def around_arguments(self, name: str) -> tuple[str, str]:
        """The text of a call to `name`, before and after its arguments."""
        before, after = self.call.split("ARGUMENTS")
        return before.replace("NAME", name), after

    def around_calls(self) -> tuple[str, str]:
        """The text of a block, before and after its calls."""
        before, _, after = self.block.rpartition("CALLS")
        return before, after

    def written(self, calls: Sequence[ToolCall]) -> str:
        """Calls as the model would have written them."""
        texts = []
        for call in calls:
            arguments = _json(call.arguments)
            if self.pairs:
                arguments = self.pairs.separator.join(self.pairs.written(*pair) for pair in call.arguments.items())
            texts.append(arguments.join(self.around_arguments(call.name)))
        return (self.separator or "").join(texts).join(self.around_calls())


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _deepseek(tag: str) -> str:
    return f"<\uff5c{tag.replace(' ', '▁')}\uff5c>"  # with full-width bars


def _llama(text: str, tools: Tools) -> Iterator[ToolCall]:
    return readers.json_objects(text.removeprefix("<|python_tag|>"), tools)


_CALLS_BEGIN, _CALLS_END = _deepseek("tool calls begin"), _deepseek("tool calls end")
_CALL_BEGIN, _CALL_END, _SEP = _deepseek("tool call begin"), _deepseek("tool call end"), _deepseek("tool sep")

_GLM = ToolFormat(
    "GLM",
    signs=("<tool_call>", "<arg_key>"),
    openers=("<tool_call>",),
    closer="</tool_call>",
    read=partial(readers.tagged_pairs, r"([^\s<]+)(.*)", r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>"),
    call="<tool_call>NAMEARGUMENTS</tool_call>",
    pairs=Pairs("<arg_key>KEY</arg_key><arg_value>", "</arg_value>"),
)

# The first whose signs a template holds is taken, so the more particular come first.
FORMATS = (
    ToolFormat(
        "gpt-oss",
        signs=("<|channel|>", "functions."),
        openers=("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions."),
        closer="",
        read=partial(readers.headed_json, r"[^=]*=functions\.([^\s<]+).*?<\|message\|>", ""),
        call="<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
        separator=None,
        opener_is_content=True,
    ),
    ToolFormat(
        "Gemma 4",
        signs=("<|tool_call>",),
        openers=("<|tool_call>",),
        closer="<tool_call|>",
        read=readers.gemma,
        call="<|tool_call>call:NAME{ARGUMENTS}<tool_call|>",
        separator="",
        pairs=Pairs("KEY:", separator=",", quote=GEMMA_QUOTE),
    ),
    ToolFormat(
        "LFM2, as llama.cpp's template has it",
        signs=("<|tool_call_start|>", '"arguments": '),
        openers=("<|tool_call_start|>",),
        closer="<|tool_call_end|>",
        read=readers.pythonic,
        call='<|tool_call_start|>{"name": "NAME", "arguments": ARGUMENTS}<|tool_call_end|>',
    ),
    ToolFormat(
        "LFM2",
        signs=("List of tools: ",),
        openers=("<|tool_call_start|>",),
        closer="<|tool_call_end|>",
        read=readers.pythonic,
        call="NAME(ARGUMENTS)",
        block="<|tool_call_start|>[CALLS]<|tool_call_end|>",
        separator=", ",
        pairs=Pairs("KEY=", separator=", ", quote=None),
    ),
    ToolFormat(
        "Qwen3.5",
        signs=("<tool_call>", "<parameter="),
        openers=("<tool_call>",),
        closer="</tool_call>",
        read=partial(
            readers.tagged_pairs, r"<function=([^>]+)>(.*)</function>", r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
        ),
        call="<tool_call>\n<function=NAME>\nARGUMENTS</function>\n</tool_call>",
        pairs=Pairs("<parameter=KEY>\n", "\n</parameter>\n"),
    ),
    replace(
        _GLM,
        name="GLM 4.5",
        signs=("<tool_call>", "</arg_key>\n"),
        call="<tool_call>NAME\nARGUMENTS</tool_call>",
        pairs=Pairs("<arg_key>KEY</arg_key>\n<arg_value>", "</arg_value>\n"),
    ),
    _GLM,
    ToolFormat(
        "Hermes",
        signs=("<tool_call>",),
        openers=("<tool_call>",),
        closer="</tool_call>",
        read=readers.json_objects,
        call='<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
    ),
    ToolFormat(
        "Mistral",
        signs=("[TOOL_CALLS]", "[ARGS]"),
        openers=("[TOOL_CALLS]",),
        closer="",
        read=partial(readers.headed_json, r"\[TOOL_CALLS\]\s*([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]", ""),
        call="[TOOL_CALLS]NAME[ARGS]ARGUMENTS",
        separator="",
        opener_is_content=True,
        short_ids=True,
    ),
    ToolFormat(
        "Mistral Nemo",
        signs=("[TOOL_CALLS]",),
        openers=("[TOOL_CALLS]",),
        closer="",
        read=readers.json_objects,
        call='{"name": "NAME", "arguments": ARGUMENTS}',
        block="[TOOL_CALLS][CALLS]",
        separator=", ",
        short_ids=True,
    ),
    ToolFormat(
        "DeepSeek R1",
        signs=(_CALL_BEGIN, "```json"),
        openers=(_CALLS_BEGIN,),
        closer=_CALLS_END,
        read=partial(readers.headed_json, rf"{_CALL_BEGIN}function{_SEP}(\S+)\s*```json", rf"\s*```\s*{_CALL_END}"),
        call=f"{_CALL_BEGIN}function{_SEP}NAME\n```json\nARGUMENTS\n```{_CALL_END}",
        block=f"{_CALLS_BEGIN}CALLS{_CALLS_END}",
        in_content=True,  # its templates skip the calls of a message whose content is not null
    ),
    ToolFormat(
        "Llama 3",
        signs=("<|start_header_id|>", '"parameters"'),
        openers=('{"name"', '{"type": "function"', "<|python_tag|>"),
        closer="",
        read=_llama,
        call='{"name": "NAME", "parameters": ARGUMENTS}',
        separator=None,
        opener_is_content=True,
        only_at_start=True,
    ),
)


def tool_format(template: str) -> ToolFormat | None:
    """The format in which a chat template writes calls, if it is one of these."""
    for candidate in FORMATS:
        if all(sign in template for sign in candidate.signs):
            return candidate
    return None


def lists_tools(template: str) -> bool:
    """Whether a chat template tells the model which tools there are."""
    return re.search(r"\btools\b", template) is not None
