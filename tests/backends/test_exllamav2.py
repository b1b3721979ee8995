"""Loading and memory. The tests that need GPUs of chosen sizes and kinds run only under emulation."""

import json
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine, Rewound
from exl_antislop.backends.registry import choose_backend, load_backend
from exl_antislop.client import Client
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import find_model
from tests.backends.emulation import MIB, emulated_exllamav2, gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed, needs_emulation, stock_logits
from tests.exl2_folders import write_exl2
from tests.scripted import backend_of
from tests.server.harness import Server
from tests.tokenizers.test_tokenizers import write_sentencepiece

pytestmark = needs_exllamav2
SMALL = {"max_seq_len": 256, "chunk_size": 16, "progress": False}
TEXT = "The old man went to the mountain to cut wood, and the old woman went to the river to wash their clothes"


def layers_by_gpu(backend):
    return Counter(backend.model.cache_map.values())


@needs_emulation
def test_autosplit_spills_to_a_second_gpu_and_the_logits_match_transformers(model_folder):
    reference = stock_logits(model_folder)
    with emulated_exllamav2([580 * MIB, 1024 * MIB]):
        backend = load_backend(model_folder, None, LoadOptions(**SMALL))
        assert backend.name == "exllamav2" and set(layers_by_gpu(backend)) == {"cuda:0", "cuda:1"}
        tokens = backend.tokenizer.encode(TEXT)
        other = tokens[:15] + tokens[:4]
        slot = backend.slots[0]
        assert error(feed(backend, slot, tokens)[0], reference(tokens)[-1]) < 0.01

        backend.rewind(slot, 15)
        generator = backend.generators[0]
        assert generator.sequence_ids.tolist() == [tokens[:15]] and generator.cache.current_seq_len == 15
        assert error(feed(backend, slot, other[:16])[0], reference(other[:16])[-1]) < 0.01

        slot, evaluated, forward = PrefixCache(backend).acquire(other), [], backend.model.forward
        backend.model.forward = lambda ids, *rest, **more: evaluated.append(ids.shape[1]) or forward(ids, *rest, **more)
        assert error(feed(backend, slot, other)[0], reference(other)[-1]) < 0.01
        assert sum(evaluated) == 3  # the generator reused the rest


def test_a_websocket_request_with_stops_and_bans_on_exl2_weights(small_folder, tmp_path):
    pair = write_exl2(small_folder, tmp_path)
    with gpu_or_emulation(), Engine.load(pair.folder, **SMALL) as engine, Server(engine) as server:
        prompt = engine.tokenize(TEXT)
        likeliest = engine.tokenizer.decode([int(stock_logits(pair.twin)(prompt)[-1].argmax())])
        request = {"prompt": prompt, "temperature": 0, "max_tokens": 12}
        with Client(server.ws) as client:
            text = client.generate(**request).text
            assert client.info()["backend"] == "exllamav2" and text.startswith(likeliest)
            assert client.generate(**request, stop=likeliest).text == ""
            *events, done = client.stream(**request, banned_strings=[likeliest])
    assert Rewound in map(type, events) and done.usage.cached_tokens == len(prompt) - 1
    assert done.text and likeliest not in done.text


@needs_emulation
@pytest.mark.parametrize("options", [{}, {"gpu_split": "0.05"}, {"gpu_split": "9"}])
def test_too_little_memory_says_which_flags_to_lower(model_folder, options):
    with emulated_exllamav2([100 * MIB if options else 520 * MIB]), pytest.raises(AntislopError) as caught:
        Engine.load(model_folder, **SMALL, **options)
    assert caught.value.code == "out_of_memory"
    assert all(flag in str(caught.value) for flag in ("--max-seq-len", "--cache-mode q4", "--chunk-size"))


@pytest.mark.parametrize("options", [{"reserve_vram": 2**20}, {"gpu_split": "0.0001"}])
def test_a_model_loads_after_a_try_that_did_not_fit(small_folder, options):
    with gpu_or_emulation():
        with pytest.raises(AntislopError, match="does not fit in VRAM"):
            Engine.load(small_folder, **SMALL, **options)
        with Engine.load(small_folder, gpu_split="1", **SMALL) as engine:
            assert engine.generate("the", max_tokens=5, min_tokens=5).usage.completion_tokens == 5


@needs_emulation
def test_a_manual_split_moves_the_layers(small_folder):
    with emulated_exllamav2([600 * MIB, 1024 * MIB]):
        for options, gpu in (({}, "cuda:0"), ({"gpu_split": [0, 1]}, "cuda:1")):
            with Engine.load(small_folder, **SMALL, **options) as engine:
                assert set(layers_by_gpu(backend_of(engine))) == {gpu}
        with pytest.raises(AntislopError, match="names 3 GPUs, but there are 2"):
            Engine.load(small_folder, gpu_split="1,1,1", **SMALL)


@needs_emulation
@pytest.mark.parametrize(
    ("targets", "runs"),
    [(["sm_70", "sm_90"], True), (["sm_60", "sm_75"], False), (["compute_61"], True), (["gfx1100"], True)],
)
def test_a_gpu_that_torch_was_not_built_for_is_named(small_folder, command, targets, runs):
    with emulated_exllamav2(), mock.patch("torch.cuda.get_arch_list", lambda: targets):  # the GPU is 7.0
        assert ("has no code for it" in command("doctor").out) != runs
        choice = choose_backend(find_model(small_folder, LoadOptions()), None, LoadOptions())
    assert (choice.loader.name == "exllamav2") == runs and ("no code for GPU 0" in choice.reason) != runs


@needs_emulation
@pytest.mark.parametrize("flash", [False, True])
def test_all_cache_memory_is_claimed_at_load(small_folder, flash):
    with (
        emulated_exllamav2(flash=flash) as gpus,
        Engine.load(small_folder, slots=3, prefix_cache=1, **SMALL) as engine,
    ):
        backend, before = backend_of(engine), gpus.used[0]
        assert len(backend.slots) == 11 and backend.cache.key_states[0].shape[1] == 11 * 256
        for seed in range(4):
            engine.generate(f"{seed} " * 60, max_tokens=5, seed=seed)
        assert gpus.used[0] <= before


def test_a_folder_with_only_tokenizer_model_loads(tmp_path):
    folder = write_sentencepiece(make_small_model(tmp_path))
    with gpu_or_emulation(), Engine.load(folder, **SMALL) as engine:
        assert engine.backend == "exllamav2" and engine.generate("the", max_tokens=5, min_tokens=5).text


@needs_emulation
def test_a_mismatched_flash_attn_is_kept_away_from_exllamav2(small_folder, tmp_path):
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol: _ZN3c10')")
    (tmp_path / "flash_attn-2.8.3.dist-info").mkdir()
    (tmp_path / "flash_attn-2.8.3.dist-info" / "METADATA").write_text("Name: flash_attn\nVersion: 2.8.3\n")
    script = f"""
import contextlib, sys
from exl_antislop import Engine
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.cli import main
from tests.backends import emulation
sys.path.insert(0, {json.dumps(str(tmp_path))})
with emulation.emulated_machine([2**32], 8), contextlib.ExitStack() as stack:
    main(["doctor"])
    import_exllamav2()
    emulation.patch_device_moves(stack)
    with Engine.load({json.dumps(str(small_folder))}, backend="exllamav2") as engine:
        print(engine.generate("x", max_tokens=2, min_tokens=2).finish_reason)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.endswith("length\n"), result.stderr
    assert "4.0 of 4.0 GiB free" in result.stdout and "undefined symbol" in result.stdout
    assert "--no-build-isolation flash-attn" in result.stdout
