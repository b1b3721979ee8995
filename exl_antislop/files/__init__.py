"""Text, JSON and tables as people really save them, and writes that cannot be left half done."""

from .json_text import JsonPath, json_tokens, parse_edited_json, parse_json, starts_like_json, to_json
from .paths import (
    NamedBytes,
    PathLike,
    Readable,
    check_writable,
    files_under,
    locked,
    naming_the_file,
    natural_order,
    replacing,
    suffix_of,
    write_atomically,
)
from .tables import TABLE_SUFFIXES, Row, parse_table
from .text import Line, codec_name, decode, decode_verbatim, numbered_lines, read_bytes, read_text, without_code_fence
from .yaml_text import parse_yaml

__all__ = [
    "TABLE_SUFFIXES",
    "JsonPath",
    "Line",
    "NamedBytes",
    "PathLike",
    "Readable",
    "Row",
    "check_writable",
    "codec_name",
    "decode",
    "decode_verbatim",
    "files_under",
    "json_tokens",
    "locked",
    "naming_the_file",
    "natural_order",
    "numbered_lines",
    "parse_edited_json",
    "parse_json",
    "parse_table",
    "parse_yaml",
    "read_bytes",
    "read_text",
    "replacing",
    "starts_like_json",
    "suffix_of",
    "to_json",
    "without_code_fence",
    "write_atomically",
]
