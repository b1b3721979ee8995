"""The tests' own EXL2 and GPTQ code is checked against ExLlamaV2's answers, since other tests trust it."""

import numpy as np
import pytest

from tests.exl2_folders import decode_exl2, decode_gptq, encode_exl2, encode_gptq, golden_layers, mixed_groups


@pytest.mark.parametrize("name", golden_layers())
def test_the_decoder_gives_the_bits_of_exllamav2s_kernels(name):
    layer = golden_layers()[name]
    matrix = decode_exl2(layer) if name.startswith("exl2") else decode_gptq(layer)
    expected = layer["expected"]
    assert np.array_equal(matrix[:, : expected.shape[1]].view(np.uint16), expected.view(np.uint16))


def test_what_is_written_decodes_to_nearly_the_original():
    random = np.random.default_rng(0)
    matrix = random.normal(0, 0.1, (256, 40))
    decoded = [decode_exl2(encode_exl2(matrix, mixed_groups(256, variant), random))[:, :40] for variant in range(5)]
    decoded += [decode_gptq(encode_gptq(matrix, 32, random, act_order=v2, v2=v2), v2) for v2 in (False, True)]
    for result in decoded:
        assert np.linalg.norm(result - matrix) < 0.5 * np.linalg.norm(matrix)  # unrelated values would give 1.4
