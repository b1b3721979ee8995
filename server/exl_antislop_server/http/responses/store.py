"""Responses that a later request may build on. They stay in memory, and only their own caller can reach them."""

import json
from typing import Any, NamedTuple

from cachetools import LRUCache

from exl_antislop.errors import AntislopError, shown

from ...access import Caller
from ...json_messages import JsonObject
from ...limits import STORED_RESPONSE_BYTES
from .output import response_id_of


class Stored(NamedTuple):
    """A response, and the conversation's items up to its end."""

    response: dict[str, Any]
    items: list[object]


class ResponseStore:
    """Past its size, it forgets the responses that were used longest ago."""

    def __init__(self) -> None:
        self._stored: LRUCache[tuple[str, str], str] = LRUCache(STORED_RESPONSE_BYTES, getsizeof=len)

    def keep(self, caller: Caller, history: list[object], response: dict[str, Any]) -> None:
        """Store a response to the conversation `history`."""
        text = json.dumps(Stored(response, history + response["output"]))
        if len(text) <= STORED_RESPONSE_BYTES:
            self._stored[caller.identity, response["id"]] = text

    def find(self, caller: Caller, response_id: str) -> Stored:
        """A stored response, or an error."""
        text = self._stored.get((caller.identity, response_id))
        if text is None:
            raise AntislopError(
                f"there is no stored response {shown(response_id)}. They are kept in memory only, and only the latest, "
                "so send the whole conversation as input",
                "not_found",
            )
        return Stored(*json.loads(text))

    def forget(self, caller: Caller, response_id: str) -> None:
        """Delete a stored response, or raise."""
        self.find(caller, response_id)
        del self._stored[caller.identity, response_id]

    def history(self, caller: Caller, previous_id: str | None, items: list[object]) -> list[object]:
        """The conversation's items: the previous response's, and then `items`, with references looked up."""
        history = self.find(caller, previous_id).items if previous_id else []
        outputs: dict[str, JsonObject] = {}
        for item in items:
            match item:
                case {"type": "item_reference", "id": str(item_id)}:
                    if item_id not in outputs:
                        outputs |= {
                            one["id"]: one for one in self.find(caller, response_id_of(item_id)).response["output"]
                        }
                    history.append(outputs.get(item_id, item))
                case _:
                    history.append(item)
        return history
