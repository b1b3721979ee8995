"""Lays a request's settings over the server's defaults, and under its forced settings."""

from collections.abc import Mapping

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.generation.settings import over_defaults

from .ban_lists import BanLists
from .json_messages import JsonObject

_BANS = ("slop_phrases", "banned_strings", "regex_bans")


def with_defaults(request: Mapping[str, object], lists: BanLists, defaults: Mapping[str, object]) -> JsonObject:
    """The request, completed by the server's bans and `defaults`. `antislop_enabled: false` leaves the bans out."""
    settings = dict(request)
    list_name = settings.pop("slop_list", None)
    if list_name is not None and settings.get("slop_phrases") is not None:
        raise InvalidRequest("give slop_list or slop_phrases, not both")
    server_settings = over_defaults(lists.settings(list_name), defaults)
    if settings.get("antislop_enabled") is False:
        server_settings = {name: value for name, value in server_settings.items() if name not in _BANS}
    return over_defaults(settings, server_settings)


def overruled(request: Mapping[str, object], forced: Mapping[str, object]) -> list[str]:
    """A warning for each of a request's settings that a forced one replaces."""
    warnings = []
    for name, value in forced.items():
        if request.get(name) is not None and request[name] != value:
            warnings.append(f"{name} is fixed by the server, so {shown(request[name])} is ignored")
    return warnings
