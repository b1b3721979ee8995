"""A weight or a count, as people and spreadsheets write it."""

import re
import unicodedata

_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,. '’]\d{3})+")
_DECIMAL = re.compile(r"(?P<digits>[-+]?((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?) ?(?P<percent>%)?")


def parse_weight(cell: str) -> float | None:
    """`0.5`, `0,5` and `50%` are a half, and `28,671` is a count. None if it is no number, as `000` is not."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    if _THOUSANDS.fullmatch(cell) and cell[1:] not in (".000", ",000"):
        return float(re.sub(r"\D", "", cell))
    decimal = _DECIMAL.fullmatch(cell)
    if decimal is None:
        return None
    number = float(decimal["digits"].replace(",", "."))
    return number / 100 if decimal["percent"] else number
