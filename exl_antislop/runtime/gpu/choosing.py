"""Picks the products for a card. The kernels must first give the plain decoder's answers there."""

import logging
from functools import cache

import numpy as np
import torch

from ...errors import first_line
from ..formats.grouped import EXL2_WIDTHS, GroupedMatrix, ScalesAndZeros, SquaredCodes
from .blocks import send_matrix
from .plain import PlainProducts

_TRIAL_ROWS = (1, 3, 40)  # one for each way of multiplying
_TRIAL_OUTPUTS = 96
_TOLERANCE = 2e-3  # float16 accounts for 3e-4

logger = logging.getLogger("exl_antislop")


@cache
def products_for(device: torch.device, is_exl2: bool) -> PlainProducts:
    """Triton's kernels if they are right on this card, and otherwise plain torch, with a warning."""
    try:
        from .compiled import TritonProducts

        products = TritonProducts()
        check_products(products, device, is_exl2)
    except Exception as error:  # Triton may be absent, lack a C compiler or not know the card, each with its own error
        logger.warning(
            "Triton's kernels cannot be used on %s: %s. Plain torch takes their place, and is many times slower. "
            "The CPU may be quicker: try --gpu-layers 0",
            device,
            first_line(error),
        )
        return PlainProducts()
    return products


def check_products(products: PlainProducts, device: torch.device, is_exl2: bool) -> None:
    """Raise unless a random matrix decodes to the same bits as on the CPU, and gives the same products."""
    random = np.random.default_rng(0)
    stored = _trial_matrix(is_exl2, random)
    matrix, expected = send_matrix(stored, device), stored.decode()
    if not np.array_equal(products.decode(matrix, range(matrix.outputs)).cpu().numpy(), expected):
        raise ArithmeticError("they decode a trial matrix wrongly")
    for rows in _TRIAL_ROWS:
        inputs = random.standard_normal((rows, stored.inputs), np.float32)
        wanted = inputs @ expected.astype(np.float32)
        found = products.multiply(matrix, torch.tensor(inputs, device=device)).cpu().numpy()
        if not np.linalg.norm(found - wanted) < _TOLERANCE * np.linalg.norm(wanted):
            raise ArithmeticError(f"their product of {rows} rows and a trial matrix is wrong")


def _trial_matrix(is_exl2: bool, random: np.random.Generator) -> GroupedMatrix:
    """One group of each width, with the inputs shuffled."""
    bits = np.array(EXL2_WIDTHS) if is_exl2 else np.full(len(EXL2_WIDTHS), 4)
    groups = np.repeat(np.arange(len(bits)), 64)
    first_bits = np.cumsum(bits[groups]) - bits[groups]
    order = random.permutation(len(groups))

    def random_words(*shape: int) -> np.ndarray:
        return random.integers(-(2**31), 2**31, shape, np.int32)

    words = random_words(2 * bits.sum(), _TRIAL_OUTPUTS)
    nibbles = random_words(len(bits), _TRIAL_OUTPUTS // 8)
    if is_exl2:
        steps = (random.uniform(0.5, 1, len(bits)) / 2 ** (8 + bits)).astype(np.float16)
        return GroupedMatrix(words, first_bits[order], groups[order], bits, SquaredCodes(nibbles, steps))
    scales = random.uniform(0.01, 0.1, (len(bits), _TRIAL_OUTPUTS)).astype(np.float16)
    return GroupedMatrix(words, first_bits, groups[order], bits, ScalesAndZeros(scales, nibbles))
