"""The bytes that a token's name stands for, in the two ways in which vocabularies write them."""

import re

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# Byte-level BPE writes printable bytes as themselves, and the others as the code points from 256 up.
_PRINTABLE = {*range(33, 127), *range(161, 173), *range(174, 256)}
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF_CODE_POINT = dict(enumerate(_UNPRINTABLE, start=256))


def sentencepiece_bytes(name: str) -> bytes:
    """SentencePiece writes a space as ▁, and a lone byte as <0xE9>."""
    byte_token = _BYTE_TOKEN.fullmatch(name)
    if byte_token:
        return bytes.fromhex(byte_token[1])
    return name.replace("▁", " ").encode()


def byte_level_bytes(name: str) -> bytes:
    """Byte-level BPE writes each byte as one character."""
    try:
        return name.translate(_BYTE_OF_CODE_POINT).encode("latin-1")
    except UnicodeEncodeError:  # some vocabularies also hold tokens that are written as plain text
        return sentencepiece_bytes(name)
