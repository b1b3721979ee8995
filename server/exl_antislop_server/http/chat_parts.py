"""Builds the `messages` and `tools` settings, for the APIs whose conversations are not in OpenAI's chat form."""

from dataclasses import dataclass, field
from typing import cast

from exl_antislop.errors import InvalidRequest, shown

from ..json_messages import JsonObject

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text")


@dataclass
class Conversation:
    """The assistant's thought, text and calls arrive apart, and are joined into one message, as templates expect."""

    messages: list[JsonObject] = field(default_factory=list)

    def say(self, role: object, text: str) -> None:
        """Add text in any role."""
        if role == "assistant":
            self._add_to_reply("content", text)
        else:
            self.messages.append({"role": "system" if role == "developer" else role, "content": text})

    def think(self, text: str) -> None:
        """Add to the assistant's thought."""
        if text:
            self._add_to_reply("reasoning_content", text)

    def call(self, call_id: str, name: str, arguments: object) -> None:
        """Add one of the assistant's calls."""
        calls = cast(list[JsonObject], self._reply().setdefault("tool_calls", []))
        calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})

    def answer(self, call_id: str, text: str) -> None:
        """Add a call's result."""
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _reply(self) -> JsonObject:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        return self.messages[-1]

    def _add_to_reply(self, name: str, text: str) -> None:
        reply = self._reply()
        reply[name] = f"{reply[name]}\n{text}" if reply.get(name) else text


def text_of(content: object, place: str) -> str:
    """A string, or the text in a list of parts. `place` names the field, for errors."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise InvalidRequest(f"{place} must hold a string or a list of text parts, got {shown(content)}")
    return "\n".join(_text_part(part, place) for part in content)


def _text_part(part: object, place: str) -> str:
    match part:
        case {"type": kind, "text": str(text)} if kind in _TEXT_PARTS:
            return text
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": kind} if kind not in _TEXT_PARTS:
            raise InvalidRequest(f"{place}: content parts of type {shown(kind)} are not supported, only text")
    raise InvalidRequest(f'{place}: a content part must be {{"type": "text", "text": ...}}, got {shown(part)}')


def function_tool(name: object, description: object, parameters: object, strict: object = None) -> JsonObject:
    """An item of `tools`."""
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": strict} if strict else {})}


def hosted_tools_warning(kinds: list[str]) -> list[str]:
    """Agents offer their provider's own tools, such as web search, unasked. Refusing those would refuse the agent."""
    if not kinds:
        return []
    return [f"this server runs no tools itself, so the model is not offered {shown(sorted(set(kinds)))}"]
