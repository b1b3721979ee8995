"""A small EXL2 folder from ExLlamaV2's own converter, which needs a GPU."""

import subprocess
import sys
from pathlib import Path

from ..models import english_text, make_small_model

_ROWS, _LENGTH = 8, 256  # of the calibration text


def convert_small_model(scratch: Path) -> Path:
    """Make a random model, convert it, and return the EXL2 folder."""
    import pandas

    plain = make_small_model(scratch / "plain", hidden_size=256, intermediate_size=512, head_dim=64)
    text = english_text()
    samples = [text[start : start + 2_000] for start in range(0, 60_000, 2_000)]
    pandas.DataFrame({"text": samples}).to_parquet(scratch / "text.parquet")
    options = {"-i": plain, "-o": scratch / "work", "-cf": scratch / "exl2", "-c": scratch / "text.parquet", "-b": 6}
    options |= {"-r": _ROWS, "-mr": _ROWS, "-l": _LENGTH, "-ml": _LENGTH}
    arguments = [str(part) for pair in options.items() for part in pair]
    subprocess.run([sys.executable, "-m", "exllamav2.conversion.convert_exl2", *arguments], check=True)
    return scratch / "exl2"
