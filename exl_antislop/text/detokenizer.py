"""Turns tokens' bytes into characters. The only state is the bytes of an unfinished character."""

import codecs


def decode(unfinished: bytes, piece: bytes, final: bool = False) -> tuple[str, bytes]:
    """Return the characters that `piece` completes, and the bytes that still wait for more."""
    data = unfinished + piece
    text, used = codecs.utf_8_decode(data, "replace", False)
    if final and used < len(data):
        return text + "\ufffd", b""
    return text, data[used:]
