"""`doctor MODEL`, on folders of Llama 3 8B's sizes whose files are all holes."""

import json
import math
import struct
from types import SimpleNamespace

import psutil
import pytest
import transformers

from tests.backends.reference import HAS_CARD
from tests.runtime.cards import GIB, emulated_cards

pytestmark = pytest.mark.skipif(HAS_CARD, reason="there is a real card")

SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 8192}
LAYER, TABLE = 218_103_808, 128_256 * 4096  # weights


def write_folder(folder, tensors):
    transformers.LlamaConfig(**SIZES).save_pretrained(folder)
    header, end = {}, 0
    for name, (dtype, *shape) in tensors.items():
        start, end = end, end + math.prod(shape) * int(dtype[1:]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return folder


@pytest.fixture
def exl2(tmp_path):
    """104 MiB a layer, 376 for the head, and 1,002 for the embedding. A token's cache takes 128 KiB."""
    tensors = {f"model.layers.{number}.mlp.q_weight": ("I32", LAYER // 8) for number in range(32)}
    tensors |= {"lm_head.q_weight": ("I32", TABLE * 6 // 32), "model.embed_tokens.weight": ("F16", TABLE)}
    return write_folder(tmp_path, tensors)


@pytest.fixture
def plain(tmp_path):
    tensors = {f"model.layers.{number}.mlp.weight": ("F16", LAYER) for number in range(32)}
    return write_folder(
        tmp_path, tensors | dict.fromkeys(("lm_head.weight", "model.embed_tokens.weight"), ("F16", TABLE))
    )


@pytest.fixture
def doctor(command, monkeypatch):
    monkeypatch.setattr("exl_antislop.cli.doctor.findings", lambda: [])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16 * GIB))

    def run(*arguments, cards=()):
        with emulated_cards(*(int(size * GIB) for size in cards)):
            result = command("doctor", *arguments)
        return " ".join((result.out + result.err).split())

    return run


def test_the_sizes_of_weights_and_cache(doctor, exl2):
    report = doctor(exl2, cards=[8])
    assert "weights 4.6 GiB KV cache 512 MiB for --max-seq-len 4096 and 1 slot fit it fits" in report
    assert "->" not in report
    assert "KV cache 3.0 GiB" in doctor(exl2, "--max-seq-len", 8192, "--slots", 3)


@pytest.mark.parametrize(
    ("cards", "flags", "advice"),
    [
        ([4.9], [], "--chunk-size 128"),
        ([4.55], [], "--chunk-size 128 --max-seq-len 2048"),
        ([6.2], ["--slots", 4, "--chunk-size", 64], "--slots 3"),
        ([2.9, 2.7], [], "--chunk-size 128"),
    ],
)
def test_the_flags_that_it_names_make_the_model_fit(doctor, exl2, cards, flags, advice):
    assert f"is free -> {advice}; or " in doctor(exl2, *flags, cards=cards)
    assert "it fits" in doctor(exl2, *flags, *advice.split(), cards=cards)


def test_a_card_too_small_for_the_weights_gets_some_layers(doctor, exl2):
    # Of 3,072 MiB, a pass takes 704 and the head 391. A layer and its cache take 125.
    assert doctor(exl2, cards=[3]).endswith("is free -> --gpu-layers 15, which leaves 17 layers to the CPU")


def test_a_quantised_cache_is_named_where_it_is_enough(doctor, exl2):
    assert "or --cache-mode q4, with ExLlamaV2" in doctor(exl2, "--max-seq-len", 8192, cards=[5.2])


def test_plain_weights_are_widened_on_a_cpu_and_not_on_a_card(doctor, plain):
    on_cpu, on_card = doctor(plain), doctor(plain, cards=[15])
    assert "weights 29.9 GiB, as float32" in on_cpu and "of RAM, and 16.0 GiB is free" in on_cpu
    assert "weights 15.0 GiB KV" in on_card and "of VRAM" in on_card
    assert all(report.endswith("-> make a smaller copy with `exl-antislop quantize`") for report in (on_cpu, on_card))


def test_a_gguf_file_has_only_its_size_told(doctor, tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF".ljust(3 * 2**20))
    assert "weights 3 MiB KV cache it is estimated only" in doctor("m.gguf")


def test_bad_input_is_named(doctor, exl2):
    assert "--slots needs a MODEL" in doctor("--slots", 2)
    assert "holds at most 8192 tokens" in doctor(exl2, "--max-seq-len", 9000)
    assert "KV cache 2.0 GiB" in doctor(exl2, "--max-seq-len", 16384, "--rope-scale", 2)
    (exl2 / "config.json").write_text("{}")
    assert "config.json of" in doctor(exl2) and "is not understood" in doctor(exl2)
