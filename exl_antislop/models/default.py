"""The model that is used when none is named."""

import logging
import shutil
from pathlib import Path

from .finding import find_model
from .inspection import ModelInfo, inspect_model
from .options import DEFAULT_MODEL, LoadOptions

PLAIN_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # unquantised, the larger one would take 7 GB
_BITS = 6

logger = logging.getLogger("exl_antislop")


def default_model(options: LoadOptions) -> ModelInfo:
    """DEFAULT_MODEL as EXL2, or a smaller plain model if the options do not fit a quantised copy."""
    if options.flag_for_plain_weights() or options.revision:
        logger.warning("No model was named, so this uses %s.", PLAIN_DEFAULT_MODEL)
        return find_model(PLAIN_DEFAULT_MODEL, options)
    logger.warning("No model was named, so this uses %s, as %d-bit EXL2.", DEFAULT_MODEL, _BITS)
    return inspect_model(quantised_copy(DEFAULT_MODEL, _BITS, options.progress), DEFAULT_MODEL)


def quantised_copy(hub_id: str, bits: int, progress: bool) -> Path:
    """A hub model's EXL2 folder. It is made once, and kept in Hugging Face's cache."""
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    cache = cached_assets_path("exl-antislop", hub_id, "exl2")
    folder = cache / f"{bits}bpw"
    with FileLock(cache / f"{bits}bpw.lock"):
        if not (folder / "config.json").is_file():
            from ..runtime.loader import Weights
            from ..runtime.quantize.writing import new_folder, write_exl2

            shutil.rmtree(folder, ignore_errors=True)  # left by a run that was killed
            source = find_model(hub_id, LoadOptions(progress=progress))
            logger.info("Quantising %s into %s. This is done once.", hub_id, folder)
            with new_folder(folder) as partial:
                write_exl2(Weights.open(source.path, source.config), partial, bits, progress)
    return folder
