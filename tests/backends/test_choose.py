import re

import huggingface_hub
import pytest
import safetensors.torch
import torch

from exl_antislop import AntislopError, Engine
from exl_antislop.backends.registry import choose
from exl_antislop.errors import import_extra
from exl_antislop.models.options import DEFAULT_MODEL, LoadOptions
from tests.backends.reference import HAS_CARD, needs_llama_cpp


@pytest.mark.parametrize(
    ("config", "tensor", "backend"),
    [
        ('{"quantization_config": {"quant_method": "exl2"}}', "w", "exllamav2"),
        ('{"quantization_config": {"quant_method": "gptq"}}', "w", "exllamav2"),
        ("{}", "lm_head.q_weight", "exllamav2"),
        ("{}", "mlp.qweight", "exllamav2"),
        ('{"quantization_config": {"quant_method": "awq"}}', "mlp.qweight", "transformers"),
        ("{}", "w", "transformers"),
    ],
)
def test_the_backend_follows_from_the_model(tmp_path, config, tensor, backend):
    (tmp_path / "config.json").write_text(config)
    safetensors.torch.save_file({tensor: torch.zeros(1)}, tmp_path / "model.safetensors")
    assert choose(tmp_path, LoadOptions()) == backend


@pytest.mark.parametrize(
    ("files", "model", "options", "message"),
    [
        ({}, "missing", {}, "does not exist"),
        ({}, ".", {}, "name one with --revision"),
        ({"config.json": "{"}, ".", {}, "config.json: not valid JSON"),
        ({"config.json": "{}"}, ".", {}, "transformers cannot load"),
        ({"config.json": "{}"}, ".", {"gpu_layers": 1}, "--gpu-layers does not apply to the transformers backend"),
        ({"config.json": "{}"}, ".", {"revision": "4.0bpw"}, "--revision is for hub ids"),
        ({"config.json": "{}"}, ".", {"backend": "llama_cpp"}, "needs a GGUF file"),
        ({"model.bin": "weights"}, "model.bin", {}, "not a GGUF file"),
        pytest.param(
            {"m.gguf": "GGUF, cut short"}, "m.gguf", {}, "llama.cpp cannot load m.gguf", marks=needs_llama_cpp
        ),
        pytest.param(
            {"config.json": "{}"},
            ".",
            {"backend": "exllamav2"},
            "needs a CUDA card",
            marks=pytest.mark.skipif(HAS_CARD, reason="a card"),
        ),
    ],
)
def test_a_model_that_cannot_be_loaded_gets_one_clear_message(tmp_path, files, model, options, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(AntislopError, match=re.escape(message)):
        Engine.load(tmp_path / model, **options)


def test_a_context_longer_than_the_models_is_refused(small_folder):
    with pytest.raises(AntislopError, match="holds at most 2048 tokens"):
        Engine.load(small_folder, max_seq_len=4096, progress=False)


def test_the_default_model_is_announced_and_a_revision_reaches_the_hub(monkeypatch, caplog, small_folder):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, revision, **_: asked.append((name, revision)) or small_folder
    )
    with Engine.load(revision="4.0bpw", progress=False) as engine:
        assert (engine.model, asked) == (DEFAULT_MODEL, [(DEFAULT_MODEL, "4.0bpw")])
    assert DEFAULT_MODEL in caplog.text


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(AntislopError, match=re.escape('pip install ".[ray]"')):
        import_extra("not_installed_anywhere", "ray")
