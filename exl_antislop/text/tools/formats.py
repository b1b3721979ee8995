"""How each family of models writes a tool call: a table, read from their chat templates."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import regex

from .calls import ToolCall
from .parsers import GEMMA_QUOTE, CallParser, PartialCall, Tools, without_start_of

# In the text of a call, these stand for how many calls came before it, and for any white space or none.
CALL_NUMBER = "\0"
ANY_SPACE = "\1"


@dataclass(frozen=True)
class Pairs:
    """How arguments are written if they are not one JSON object."""

    before_value: str  # KEY stands for the parameter's name, and IS_STRING for true or false
    after_value: str = ""
    separator: str = ""
    quote: str | None = ""  # what stands around a string, with nothing escaped; None for JSON's strings

    def before(self, key: str, is_string: bool) -> str:
        """What leads up to a value."""
        return self.before_value.replace("IS_STRING", _json(is_string)).replace("KEY", key)

    def written(self, key: str, value: object) -> str:
        """One argument."""
        is_bare = isinstance(value, str) and self.quote is not None
        text = f"{self.quote}{value}{self.quote}" if is_bare else _json(value)
        return self.before(key, isinstance(value, str)) + text + self.after_value


class Tags(NamedTuple):
    """A block of calls runs from `opener` to the first `closer` that leaves it whole."""

    opener: str
    closer: str
    are_content: bool = False  # they belong to the calls' own syntax, and so the reader needs them


@dataclass(frozen=True)
class ToolFormat:
    """One way to write calls."""

    name: str
    signs: tuple[str, ...]  # a template that holds all of these writes this format
    tags: tuple[Tags, ...]
    read: Callable[[CallParser], None]
    # The usual form, to which a grammar holds a call: `block` around one or more of `call`, with `separator` between.
    call: str
    block: str = "CALLS"
    separator: str | None = "\n"  # None if a message can have only one call
    pairs: Pairs | None = None
    loose_calls: tuple[str, ...] = ()  # the forms of a call that the model began freely, if `call` is not the only one
    # If the openers are ordinary text too: a call must start like this, and cannot follow the start of an answer.
    only_if: regex.Pattern[str] | None = None
    # What the template wants of the calls in a conversation's history.
    in_content: bool = False
    ids: Literal["any", "short", "numbered"] = "any"

    def tags_of(self, block: str) -> Tags | None:
        """The tags of the block that `block` starts with, if it starts with one."""
        return next((tags for tags in self.tags if block.startswith(tags.opener)), None)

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
        for number, call in enumerate(calls):
            arguments = _json(call.arguments)
            if self.pairs:
                arguments = self.pairs.separator.join(self.pairs.written(*pair) for pair in call.arguments.items())
            before, after = self.around_arguments(call.name)
            texts.append(before.replace(CALL_NUMBER, str(number)) + arguments + after)
        return (self.separator or "").join(texts).join(self.around_calls())


class Reading(NamedTuple):
    """What a block holds. Without an `error` it is wholly calls, each to a tool that was offered."""

    drafts: list[PartialCall]
    error: Exception | None

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The whole calls."""
        return tuple(draft.call for draft in self.drafts if draft.call)


class ToolCallConfig(NamedTuple):
    """The calls that a reply may make."""

    format: ToolFormat
    tools: Tools
    parallel: bool
    streams: bool = False  # whether a call is reported while it is written

    def read(self, block: str, final: bool = True) -> Reading:
        """Read a block that starts with its opener. Unless it is `final`, more of it may follow."""
        tags = self.format.tags_of(block)
        assert tags
        if not tags.are_content:
            block = block.removeprefix(tags.opener)
            block = block.removesuffix(tags.closer) if final else without_start_of(tags.closer + " ", block)
        reader = CallParser(block, self.tools, final)
        error = None
        try:
            self.format.read(reader)
            if not reader.drafts or any(draft.name not in self.tools for draft in reader.drafts):
                raise ValueError("the block must call tools that were offered")
        except (ValueError, TypeError, RecursionError) as failure:  # the last two: JSON cannot carry an argument
            error = failure
        return Reading(reader.drafts if self.parallel else reader.drafts[:1], error)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _deepseek(tag: str) -> str:
    return f"<\uff5c{tag.replace(' ', '▁')}\uff5c>"  # with full-width bars


def _wrapped_json(name: str, opener: str, closer: str, calls: str, separator: str) -> ToolFormat:
    """Objects with a name and arguments, all between one pair of tags."""
    call = '{"name": "NAME", "arguments": ARGUMENTS}'
    tags = (Tags(opener, closer),)
    return ToolFormat(
        name, (opener, "arguments"), tags, CallParser.json_objects, call, opener + calls + closer, separator
    )


def _invoked(name: str, signs: tuple[str, ...], wrapper: str, prefix: str = "", marks_strings: str = "") -> ToolFormat:
    """`<invoke name="N"><parameter name="K">V</parameter></invoke>`, with `prefix` in each tag's name."""
    invoke, parameter = f"{prefix}invoke", f"{prefix}parameter"
    key = rf'<{parameter} name="([^"]+)"(?: string="(?:(?P<is_string>true)|false)")?>'
    return ToolFormat(
        name,
        signs,
        (Tags(f"<{wrapper}>", f"</{wrapper}>"),),
        lambda reader: reader.tagged_pairs(rf'<{invoke} name="([^"]+)">', key, f"</{parameter}>", f"</{invoke}>"),
        call=f'<{invoke} name="NAME">\nARGUMENTS</{invoke}>',
        block=f"<{wrapper}>\nCALLS\n</{wrapper}>",
        pairs=Pairs(f'<{parameter} name="KEY"{marks_strings}>', f"</{parameter}>\n"),
    )


_CALLS_BEGIN, _CALLS_END = _deepseek("tool calls begin"), _deepseek("tool calls end")
_CALL_BEGIN, _CALL_END, _SEP = _deepseek("tool call begin"), _deepseek("tool call end"), _deepseek("tool sep")
_DSML = "\uff5cDSML\uff5c"
_TOOL_CALL = Tags("<tool_call>", "</tool_call>")
_LFM_TAGS = (Tags("<|tool_call_start|>", "<|tool_call_end|>"),)

HERMES = ToolFormat(
    "Hermes",
    signs=("<tool_call>", '"name', '"arguments'),
    tags=(_TOOL_CALL,),
    read=CallParser.json_objects,
    call='<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
)
_QWEN = ToolFormat(
    "Qwen3.5",
    signs=("<tool_call>", "<parameter="),
    tags=(_TOOL_CALL, Tags("<function=", "</function>", are_content=True)),  # Qwen3-Coder often omits the first
    read=partial(
        CallParser.tagged_pairs,
        header=r"<function=([^>]+)>",
        key=r"<parameter=([^>]+)>\n?",
        after_value=r"\n?</parameter>",
        footer="</function>",
    ),
    call="<tool_call>\n<function=NAME>\nARGUMENTS</function>\n</tool_call>",
    pairs=Pairs("<parameter=KEY>\n", "\n</parameter>\n"),
    loose_calls=(
        "<tool_call>\n<function=NAME>\nARGUMENTS</function>\n</tool_call>",
        "<function=NAME>\nARGUMENTS</function>",
    ),
)
_GLM = ToolFormat(
    "GLM",
    signs=("<tool_call>", "<arg_key>"),
    tags=(_TOOL_CALL,),
    read=partial(
        CallParser.tagged_pairs,
        header=r"([^\s<]+)",
        key=r"<arg_key>([^<]*)</arg_key>\s*<arg_value>",
        after_value="</arg_value>",
        footer=r"\Z",
    ),
    call="<tool_call>NAMEARGUMENTS</tool_call>",
    pairs=Pairs("<arg_key>KEY</arg_key><arg_value>", "</arg_value>"),
)

# The first whose signs a template holds is taken, so the more particular come first.
FORMATS = (
    ToolFormat(
        "gpt-oss",
        signs=("<|channel|>", "functions."),
        tags=tuple(
            Tags(opener, "}", are_content=True)
            for opener in ("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions.")
        ),
        read=partial(CallParser.headed_json, header=r"[^=]*=functions\.([^\s<]++).*?<\|message\|>"),
        call="<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
        separator=None,
        loose_calls=(
            "<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
            "<|channel|>analysis to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
            "to=functions.NAME<|channel|>commentary json<|message|>ARGUMENTS",
        ),
    ),
    ToolFormat(
        "Gemma 4",
        signs=("<|tool_call>",),
        tags=(Tags("<|tool_call>", "<tool_call|>"),),
        read=CallParser.gemma,
        call="<|tool_call>call:NAME{ARGUMENTS}<tool_call|>",
        separator="",
        pairs=Pairs("KEY:", separator=",", quote=GEMMA_QUOTE),
    ),
    ToolFormat(
        "LFM2, as llama.cpp's template has it",
        signs=("<|tool_call_start|>", '"arguments": '),
        tags=_LFM_TAGS,
        read=CallParser.pythonic,
        call='<|tool_call_start|>{"name": "NAME", "arguments": ARGUMENTS}<|tool_call_end|>',
    ),
    ToolFormat(
        "LFM2",
        signs=("List of tools: ",),
        tags=_LFM_TAGS,
        read=CallParser.pythonic,
        call="NAME(ARGUMENTS)",
        block="<|tool_call_start|>[CALLS]<|tool_call_end|>",
        separator=", ",
        pairs=Pairs("KEY=", separator=", ", quote=None),
    ),
    _QWEN,
    replace(
        _GLM,
        name="GLM 4.5",
        signs=("<tool_call>", "</arg_key>\n"),
        call="<tool_call>NAME\nARGUMENTS</tool_call>",
        pairs=Pairs("<arg_key>KEY</arg_key>\n<arg_value>", "</arg_value>\n"),
    ),
    _GLM,
    _invoked("MiniMax M2", ("<minimax:tool_call>",), "minimax:tool_call"),
    _invoked("DeepSeek V3.2", (_DSML, "function_calls>"), f"{_DSML}function_calls", _DSML, ' string="IS_STRING"'),
    _invoked("DeepSeek V4", (_DSML, "tool_calls>"), f"{_DSML}tool_calls", _DSML, ' string="IS_STRING"'),
    _wrapped_json("MiniMax M1", "<tool_calls>", "</tool_calls>", "\nCALLS\n", separator="\n"),
    HERMES,
    _wrapped_json("Nemotron Nano 2", "<TOOLCALL>", "</TOOLCALL>", "[CALLS]", separator=", "),
    ToolFormat(
        "Kimi K2",
        signs=("<|tool_calls_section_begin|>",),
        tags=(Tags("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),),
        read=partial(
            CallParser.headed_json,
            header=r"<\|tool_call_begin\|>\s*(?:functions\.)?([^\s<]+?)(?::\d+)?\s*<\|tool_call_argument_begin\|>",
            footer=r"<\|tool_call_end\|>",
        ),
        call=f"<|tool_call_begin|>functions.NAME:{CALL_NUMBER}<|tool_call_argument_begin|>ARGUMENTS<|tool_call_end|>",
        block="<|tool_calls_section_begin|>CALLS<|tool_calls_section_end|>",
        separator="",
        ids="numbered",
    ),
    ToolFormat(
        "Mistral",
        signs=("[TOOL_CALLS]", "[ARGS]"),
        tags=(Tags("[TOOL_CALLS]", "}", are_content=True),),
        read=partial(CallParser.headed_json, header=r"\[TOOL_CALLS\]\s*([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]"),
        call="[TOOL_CALLS]NAME[ARGS]ARGUMENTS",
        separator="",
        ids="short",
    ),
    ToolFormat(
        "Mistral Nemo",
        signs=("[TOOL_CALLS]",),
        tags=(Tags("[TOOL_CALLS]", "]", are_content=True),),
        read=partial(CallParser.json_objects, lead=r"\[TOOL_CALLS\]"),
        call='{"name": "NAME", "arguments": ARGUMENTS}',
        block="[TOOL_CALLS][CALLS]",
        separator=", ",
        ids="short",
    ),
    ToolFormat(
        "DeepSeek R1",
        signs=(_CALL_BEGIN, "```json"),
        tags=(Tags(_CALLS_BEGIN, _CALLS_END),),
        read=partial(
            CallParser.headed_json, header=rf"{_CALL_BEGIN}function{_SEP}(\S+)\s*```json", footer=rf"```\s*{_CALL_END}"
        ),
        call=f"{_CALL_BEGIN}function{_SEP}NAME\n```json\nARGUMENTS\n```{_CALL_END}",
        block=f"{_CALLS_BEGIN}CALLS{_CALLS_END}",
        in_content=True,  # its templates skip the calls of a message whose content is not null
    ),
    ToolFormat(
        "DeepSeek V3.1",
        signs=(_CALL_BEGIN,),
        tags=(Tags(_CALLS_BEGIN, _CALLS_END),),
        read=partial(CallParser.headed_json, header=rf"{_CALL_BEGIN}\s*([^\s<]+)\s*{_SEP}", footer=_CALL_END),
        call=f"{_CALL_BEGIN}NAME{_SEP}ARGUMENTS{_CALL_END}",
        block=f"{_CALLS_BEGIN}CALLS{_CALLS_END}",
        separator="",
    ),
    ToolFormat(
        "Llama 3",
        signs=("<|start_header_id|>", '"parameters"'),
        tags=tuple(Tags(opener, "}", are_content=True) for opener in ("{", ";", "<|python_tag|>")),
        read=partial(CallParser.json_objects, lead=r"<\|python_tag\|>"),
        call='{"name": "NAME", "parameters": ARGUMENTS}',
        separator=None,
        loose_calls=tuple(
            f'{lead}~{{~{kind}"name":~"NAME",~"parameters":~ARGUMENTS~}}'.replace("~", ANY_SPACE)
            for lead in ("", "<|python_tag|>", ";")
            for kind in ("", '"type":~"function",~')
        ),
        only_if=regex.compile(r'(?:;|<\|python_tag\|>)?\s*\{\s*"(?:name"|type"\s*:\s*"function")'),
    ),
)


def tool_format(template: str) -> ToolFormat | None:
    """The format in which a chat template writes calls, if it is one of these."""
    for candidate in FORMATS:
        if all(sign in template for sign in candidate.signs):
            return candidate
    return None


def native_tools(template: str) -> bool:
    """Whether a chat template tells the model which tools there are, and has a known format for their calls."""
    return tool_format(template) is not None and re.search(r"\btools\b", template) is not None
