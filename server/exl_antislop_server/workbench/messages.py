"""Makes the messages of the command line's readers fit for the page, which has no flags and no log."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from exl_antislop import AntislopError

_ADVICE_FOR_THE_PAGE = {
    r", or name its encoding with --encoding.*": "",
    r", or give a RapidOCR recognition model with --ocr-model": "",
    r", as --match substring does": "",
    r"give its file with --font": "drop its file here",
    r"Name a font that has it with --font": "Drop a font that has it",
    r"edit its translation to letter it": "accept or edit it to letter it",
}
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def without_flags(message: str) -> str:
    """The message, with what the page offers in place of a flag."""
    for pattern, advice in _ADVICE_FOR_THE_PAGE.items():
        message = re.sub(pattern, advice, message)
    return message


@contextmanager
def for_the_page() -> Iterator[list[str]]:
    """Gives the warnings that this thread logs meanwhile, which are the client's. They and errors name no flags."""
    warnings: list[str] = []
    token = _collected.set(warnings)
    try:
        yield warnings
    except AntislopError as error:
        raise AntislopError(without_flags(str(error)), error.code) from None
    finally:
        _collected.reset(token)


def _is_for_the_log(record: logging.LogRecord) -> bool:
    warnings = _collected.get()
    if warnings is None or record.levelno < logging.WARNING:
        return True
    warnings.append(without_flags(record.getMessage()))
    return False


logging.getLogger("exl_antislop").addFilter(_is_for_the_log)
