"""The server's lists of bans, which follow their files."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from exl_antislop.errors import AntislopError, InvalidRequest, shown
from exl_antislop.fields import Keywords, suggestion
from exl_antislop.generation.request.settings import over_defaults

logger = logging.getLogger("exl_antislop")

_BANS = ("slop_phrases", "banned_strings", "regex_bans")


class _Stamp(NamedTuple):
    """Changes when a file is written or replaced."""

    inode: int
    size: int
    modified: int


class BanList:
    """Ban settings that were read from `files`."""

    def __init__(self, read: Callable[[], Keywords], files: Sequence[Path] = ()) -> None:
        self._read = read
        self._files = files
        self._stamps_read = self._stamps_seen = self._stamps()
        self.settings = read()

    def refresh(self) -> None:
        """Read changed files again, once two calls have found them alike: an editor may be half way through saving."""
        stamps = self._stamps()
        has_settled = stamps == self._stamps_seen
        self._stamps_seen = stamps
        if not has_settled or stamps == self._stamps_read:
            return
        self._stamps_read = stamps
        try:
            self.settings = self._read()
        except AntislopError as error:
            logger.error("The list stays as it was: %s", error)
        else:
            logger.info("Read %s again", " and ".join(map(str, self._files)))

    def _stamps(self) -> list[_Stamp | None]:
        return [_stamp_of(path) for path in self._files]


def _stamp_of(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


class BanLists:
    """The bans of a request that asks for none, and the lists that it may ask for by name."""

    def __init__(self, default: BanList, named: Mapping[str, BanList]) -> None:
        self._default = default
        self._named = named

    @property
    def names(self) -> list[str]:
        """What a request's `slop_list` may be."""
        return sorted(self._named)

    def settings(self, name: object = None) -> Keywords:
        """The default bans, or those with a named list in the place of the default one."""
        if name is None:
            return self._default.settings
        if not isinstance(name, str) or name not in self._named:
            hint = suggestion(name, self._named) or f"; it has {', '.join(self.names)}"
            raise InvalidRequest(f"slop_list: the server has no list {shown(name)}{hint}")
        return self._named[name].settings

    def complete(self, request: Mapping[str, object], defaults: Mapping[str, object]) -> Keywords:
        """A request's settings, laid over these bans and `defaults`. `antislop_enabled: false` leaves the bans out."""
        settings = dict(request)
        list_name = settings.pop("slop_list", None)
        if list_name is not None and settings.get("slop_phrases") is not None:
            raise InvalidRequest("give slop_list or slop_phrases, not both")
        server_settings = over_defaults(self.settings(list_name), defaults)
        if settings.get("antislop_enabled") is False:
            server_settings = {name: value for name, value in server_settings.items() if name not in _BANS}
        return over_defaults(settings, server_settings)

    async def refresh(self) -> None:
        """Pick up the files that have changed. Requests that are running keep the lists that they began with."""
        for ban_list in (self._default, *self._named.values()):
            await asyncio.to_thread(ban_list.refresh)
