import json
import logging
import re
import subprocess
import sys

import huggingface_hub
import pytest
import safetensors.torch
import torch

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.registry import choose_backend
from exl_antislop.errors import import_extra
from exl_antislop.models.inspection import Quantisation
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import PLAIN_DEFAULT_MODEL, find_model
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import HAS_GPU, needs_llama_cpp
from tests.exl2_folders import write_exl2, write_gptq

needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
GPTQ_8_BIT = {"mlp.qweight": (8, 32), "mlp.qzeros": (1, 8), "mlp.scales": (1, 32)}


def write_folder(folder, declared, shapes):
    (folder / "config.json").write_text(json.dumps({"architectures": ["Any"], "quantization_config": declared}))
    tensors = {name: torch.zeros(shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("declared", "shapes", "quantisation"),
    [
        ({"quant_method": "exl2", "bits": 4.25}, {"w": 1}, Quantisation("exl2", 4.25)),
        ({"quant_method": "GPTQ", "bits": 4}, {"w": 1}, Quantisation("gptq", 4)),
        ({"quant_method": "awq", "bits": 4}, {"mlp.qweight": 1}, Quantisation("awq", 4)),
        (None, {"lm_head.q_weight": 1}, Quantisation("exl2")),
        (None, {"lm_head.trellis": 1}, Quantisation("exl3")),
        (None, GPTQ_8_BIT, Quantisation("gptq", 8)),
        (None, {"w": 1}, None),
    ],
)
def test_a_folders_quantisation_is_read_from_its_config_or_its_tensors(tmp_path, declared, shapes, quantisation):
    model = find_model(write_folder(tmp_path, declared, shapes), LoadOptions())
    assert (model.format, model.architecture, model.quantisation) == ("safetensors", "Any", quantisation)


@pytest.fixture(scope="module")
def folders(small_folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("quantised")
    return {
        "plain": small_folder,
        "plain gemma": make_small_model(scratch / "gemma", "gemma"),
        "exl2": write_exl2(small_folder, scratch).folder,
        "gptq": write_gptq(small_folder, scratch).folder,
        "8-bit gptq": write_folder(scratch, None, GPTQ_8_BIT),
    }


def choose(folder, **given):
    options = LoadOptions(**given)
    return choose_backend(find_model(folder, options), options.backend, options)


@needs_exllamav2
@pytest.mark.parametrize(
    ("kind", "options", "backend", "reason"),
    [
        ("exl2", {}, "exllamav2", "EXL2 weights"),
        ("gptq", {}, "exllamav2", "4-bit GPTQ weights"),
        ("8-bit gptq", {}, "transformers", "8-bit GPTQ weights"),
        ("exl2", {"device": "cpu"}, "native", "--device does not apply"),
        ("exl2", {"backend": "transformers"}, "transformers", "it was asked for"),
        ("plain gemma", {}, "native", "only when asked"),
        ("plain gemma", {"cache_mode": "q4"}, "exllamav2", "plain weights"),
    ],
)
def test_the_choice_with_a_gpu(folders, kind, options, backend, reason):
    with gpu_or_emulation():
        choice = choose(folders[kind], **options)
    assert choice.loader.name == backend and reason in choice.reason


@needs_no_gpu
@pytest.mark.parametrize("kind", ["plain", "exl2", "gptq"])
def test_with_no_gpu_a_folder_goes_to_the_native_backend(folders, kind):
    choice = choose(folders[kind])
    assert choice.loader.name == "native" and "needs a CUDA GPU" in choice.reason
    with pytest.raises(AntislopError, match="needs a CUDA GPU"):
        choose(folders[kind], cache_mode="q4")


def test_the_choice_is_logged_with_its_reason(small_folder, caplog):
    with caplog.at_level(logging.INFO, "exl_antislop"):
        Engine.load(small_folder, threads=1, progress=False).close()
    assert "with native: it is a folder of plain weights. Not exllamav2: --threads" in caplog.text


def test_exl3_is_kept_from_exllamav2(tmp_path):
    write_folder(tmp_path, {"quant_method": "exl3", "bits": 3.0}, {"lm_head.trellis": 1})
    with pytest.raises(AntislopError, match=r"exllamav2 backend needs .* is a folder of 3-bit EXL3"):
        Engine.load(tmp_path, backend="exllamav2")


def test_8_bit_gptq_is_kept_from_exllamav2(folders):
    with pytest.raises(AntislopError, match=r"exllamav2 backend needs .* is a folder of 8-bit GPTQ"):
        Engine.load(folders["8-bit gptq"], backend="exllamav2")


def test_choosing_for_a_gguf_file_imports_no_runtime(tmp_path):
    (tmp_path / "m.gguf").write_text("GGUF")
    (tmp_path / "config.json").write_text("{}")  # as many repositories of GGUF files have
    script = (
        "import sys; from exl_antislop.backends.registry import *; options = LoadOptions();"
        "print(choose_backend(find_model(sys.argv[1], options), None, options).loader.name,"
        "*{'torch', 'transformers', 'exllamav2', 'llama_cpp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "llama_cpp"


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
        ({"config.json": "{}"}, ".", {"backend": "exllamav2"}, "is a folder with no .safetensors files"),
        ({"config.json": "{}", "a.safetensors": "cut"}, ".", {}, "a.safetensors is cut off"),
        ({"config.json": '{"quantization_config": 4}'}, ".", {}, "quantization_config must be a JSON object"),
    ],
)
def test_a_model_that_cannot_be_loaded_gets_one_clear_message(tmp_path, files, model, options, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    if "config.json" in files:
        (tmp_path / "pytorch_model.bin").touch()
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
        assert (engine.model, asked) == (PLAIN_DEFAULT_MODEL, [(PLAIN_DEFAULT_MODEL, "4.0bpw")])
    assert PLAIN_DEFAULT_MODEL in caplog.text


def test_a_draft_model_has_a_revision_of_its_own(monkeypatch, small_folder):
    asked = {}

    def download(name, revision, **_):
        asked[name] = revision
        return small_folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    Engine.load("a/large", revision="4.0bpw", draft_model="a/small", draft_revision="6.0bpw", progress=False).close()
    assert asked == {"a/large": "4.0bpw", "a/small": "6.0bpw"}
    with pytest.raises(AntislopError, match="--draft-revision is for hub ids"):
        Engine.load(small_folder, draft_model=small_folder, draft_revision="6.0bpw", progress=False)
    with pytest.raises(AntislopError, match="give draft_model too"):
        Engine.load(small_folder, draft_revision="6.0bpw")


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(AntislopError, match=re.escape('pip install ".[ray]"')):
        import_extra("not_installed_anywhere", "ray")


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("chatml", "reads `messages`, got 'chatml'"),
        ("templates/messages.jinja", "the text of a Jinja template"),
        ('{\n "chat_template": "{{ messages[0].content }}"}', "without JSON"),
        ("```jinja\n{{ messages[0].content }}\n```", "Markdown fence"),
    ],
)
def test_a_chat_template_that_is_something_else_is_refused_before_loading(template, complaint):
    with pytest.raises(AntislopError, match=f"chat_template .*{complaint}"):
        Engine.load("no-such-model", chat_template=template)
