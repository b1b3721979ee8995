"""`doctor MODEL`, on folders of Llama 3 8B's sizes whose files are all holes."""

import json
import math
import struct
from types import SimpleNamespace

import psutil
import pytest
import transformers

from tests.backends.reference import HAS_GPU
from tests.runtime.gpu_emulation import GIB, emulated_gpus

pytestmark = pytest.mark.skipif(HAS_GPU, reason="there is a real GPU")

SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 8192}
ATTENTION = {"q_proj": (4096, 4096), "k_proj": (1024, 4096), "v_proj": (1024, 4096), "o_proj": (4096, 4096)}
MLP = {"gate_proj": (14336, 4096), "up_proj": (14336, 4096), "down_proj": (4096, 14336)}
TABLE = (128_256, 4096)


def write_folder(folder, pack, config=transformers.LlamaConfig):
    """`pack` gives a projection's one large tensor."""
    config(**SIZES, vocab_size=TABLE[0], num_hidden_layers=32, num_attention_heads=32).save_pretrained(folder)
    tensors = {"model.embed_tokens.weight": ("F16", *TABLE), "model.norm.weight": ("F16", 4096)} | pack(
        "lm_head", *TABLE, 6
    )
    for layer in (f"model.layers.{number}" for number in range(32)):
        tensors |= {f"{layer}.{name}_layernorm.weight": ("F16", 4096) for name in ("input", "post_attention")}
        for block, shapes in (("self_attn", ATTENTION), ("mlp", MLP)):
            for name, shape in shapes.items():
                tensors |= pack(f"{layer}.{block}.{name}", *shape, 4)
    header, end = {}, 0
    for name, (dtype, *shape) in tensors.items():
        start, end = end, end + math.prod(shape) * int(dtype[1:]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return folder


def as_exl2(name, outputs, inputs, bits):
    return {f"{name}.q_weight": ("I32", inputs * bits // 32, outputs)}


def as_exl3(name, outputs, inputs, bits):
    return {f"{name}.trellis": ("I16", inputs // 16, outputs // 16, 16 * bits)}


def as_plain(name, outputs, inputs, _):
    return {f"{name}.weight": ("F16", outputs, inputs)}


@pytest.fixture
def exl2(tmp_path):
    """104 MiB a layer, 376 for the head, and 1,002 for the embedding. A token's cache takes 128 KiB."""
    return write_folder(tmp_path, as_exl2)


@pytest.fixture
def doctor(command, monkeypatch):
    monkeypatch.setattr("exl_antislop.cli.doctor.findings", lambda: [])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16 * GIB))

    def run(*arguments, gpus=()):
        with emulated_gpus(*(int(size * GIB) for size in gpus)):
            result = command("doctor", *arguments)
        return " ".join((result.out + result.err).split())

    return run


@pytest.mark.parametrize("pack", [as_exl2, as_exl3])
def test_it_reports_the_sizes_that_native_chooses(doctor, tmp_path, pack):
    """A full cache may take half of what the weights leave: 5.7 GiB of RAM here, and 1.7 GiB of VRAM."""
    folder = write_folder(tmp_path, pack)
    on_cpu, on_gpu = doctor(folder), doctor(folder, gpus=[8])
    assert (
        "backend native weights 4.6 GiB KV cache 5.0 GiB for --max-seq-len 8192 and 4 slots, with the prefix" in on_cpu
    )
    assert "KV cache 1.0 GiB for --max-seq-len 8192 and 1 slot placement 0 layers on the CPU, 32 on cuda:0" in on_gpu
    assert all("fit it fits" in report and "->" not in report for report in (on_cpu, on_gpu))


@pytest.mark.parametrize(
    ("gpus", "flags", "advice"),
    [
        ([4.9], [], "--chunk-size 128"),
        ([4.65], [], "--chunk-size 128 --cache-mode q8"),
        ([4.5], [], "--chunk-size 128 --cache-mode q8 --max-seq-len 2048"),
        ([6], ["--slots", 4, "--chunk-size", 64], "--cache-mode q8"),
        ([2.8, 2.6], [], "--chunk-size 128"),
    ],
)
def test_the_flags_that_it_names_make_the_model_fit(doctor, exl2, gpus, flags, advice):
    assert doctor(exl2, *flags, gpus=gpus).endswith(f"is free -> {advice}")
    assert "it fits" in doctor(exl2, *flags, *advice.split(), gpus=gpus)


def test_a_gpu_too_small_for_the_weights_gets_some_layers(doctor, exl2):
    # Of 3,072 MiB, a pass takes 660, the head 398, and a layer of the CPU's 120. A layer and its cache take 127.
    assert "placement 18 layers on the CPU, whose prompts the GPU reads, 14 on cuda:0" in doctor(exl2, gpus=[3])


def test_plain_weights_are_widened_only_by_transformers_on_a_cpu(doctor, tmp_path):
    assert "backend native weights 15.0 GiB KV" in doctor(write_folder(tmp_path / "llama", as_plain))
    other = write_folder(tmp_path / "granite", as_plain, transformers.GraniteConfig)
    on_cpu, on_gpu = doctor(other), doctor(other, gpus=[15])
    assert "backend transformers weights 29.9 GiB, as float32" in on_cpu and "of RAM, and 16.0 GiB is free" in on_cpu
    assert "weights 15.0 GiB KV" in on_gpu and "of VRAM" in on_gpu
    assert all(report.endswith("-> make a smaller copy with `exl-antislop quantize`") for report in (on_cpu, on_gpu))


def test_a_gguf_file_has_only_its_size_told(doctor, tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF".ljust(3 * 2**20))
    assert "weights 3 MiB KV cache it is estimated only" in doctor("m.gguf")


def test_bad_input_is_named(doctor, exl2):
    assert "--slots needs a MODEL" in doctor("--slots", 2)
    assert "holds at most 8192 tokens" in doctor(exl2, "--max-seq-len", 9000)
    assert "KV cache 2.0 GiB" in doctor(
        exl2, "--max-seq-len", 16384, "--rope-scale", 2, "--slots", 1, "--prefix-cache", 0
    )
    (exl2 / "config.json").write_text("{}")
    assert "config.json of" in doctor(exl2) and "is not understood" in doctor(exl2)
