"""Models on GPUs, whole and split. With a real GPU, the tests that need only one run on it."""

import gc
import pkgutil
import re
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

from benchmarks.models import make_small_model
from exl_antislop import AntislopError
from exl_antislop.backends.base import Feed
from exl_antislop.backends.native import loading
from exl_antislop.backends.registry import choose_backend, load_backend
from exl_antislop.backends.transformers.packed import load_packed
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import find_model
from exl_antislop.runtime.memory_estimate import MIB, LayerSize, MemoryEstimate, ModelSize
from exl_antislop.runtime.placement import place
from tests.backends.emulation import emulated_exllamav2, needs_exllamav2
from tests.backends.reference import HAS_GPU, error, feed, stock_logits, values_of
from tests.exl2_folders import NATIVE_FAMILIES, edit_tensors, make_family, write_exl2, write_exl3, write_gptq
from tests.runtime.gpu_emulation import CHECKS, GIB, emulated_gpus, gpu_or_emulation, needs_no_gpu, needs_triton

pytestmark = needs_triton

TEXT = list(range(100, 170))
FORK = [*TEXT[:33], 7, 8, 9]
SIZES = {"chunk_size": 80, "slots": 2, "max_seq_len": 96, "progress": False}
TINY = {"vocab_size": 256, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
ON_A_GPU, WITH_THE_CPU = 0.01, 0.08  # the CPU's kernels round activations to bytes


def load(folder, backend="native", **options):
    return load_backend(folder, backend, LoadOptions(**SIZES | options))


def tiny(folder, family, write=None, **changes):
    plain = make_family(folder / "plain", family, **TINY | changes)
    return write(plain, folder) if write else SimpleNamespace(folder=plain, twin=plain)


def errors_against(backend, twin):
    """A prompt, a copied prefix, a rewind, and two slots in one step."""
    text, fork = map(stock_logits(twin), (TEXT, FORK))
    first, second = backend.slots[:2]
    rows = [*zip(feed(backend, first, TEXT[:67], 2), text[65:67], strict=True)]
    shared = backend.copy(first, second, 33)
    backend.rewind(first, 67 if shared < 33 else 40)
    start = len(first.tokens)
    one, two = backend.forward([Feed(first, TEXT[start : start + 1], 1), Feed(second, FORK[shared:][:3], 2)])
    rows += zip([*one, *two], [text[start], *fork[shared + 1 : shared + 3]], strict=True)
    return np.array([error(*pair) for pair in rows])  # only now, so that a row that a later pass overwrote would show


# The interpreter is slow, so with no GPU, each operation and each format has one family to stand for it.
FEW_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2}
CASES = [
    ("gemma2", write_gptq, {"num_hidden_layers": 1}),
    (
        "qwen3_5_moe",
        write_exl2,
        FEW_EXPERTS | {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_value_head_dim": 32},
    ),
    (
        "gemma4",
        None,
        {
            "num_hidden_layers": 2,
            "num_kv_shared_layers": 1,
            "layer_types": ["full_attention"] * 2,
            "vocab_size_per_layer_input": 256,
        },
    ),
    ("ministral3", write_exl3, {"num_hidden_layers": 1}),
]
if HAS_GPU:
    CASES = [(family, write, {}) for family in NATIVE_FAMILIES for write in (None, write_exl2, write_exl3, write_gptq)]


@pytest.mark.parametrize(("family", "write", "changes"), CASES)
def test_a_family_matches_its_twin(tmp_path, caplog, family, write, changes):
    pair = tiny(tmp_path, family, write, **changes)
    with gpu_or_emulation():
        assert errors_against(load(pair.folder), pair.twin).max() < ON_A_GPU
    assert "cannot be used" not in caplog.text  # neither the kernels nor the graphs gave way


@pytest.fixture(scope="module")
def one_layer(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("one"), "qwen3", write_gptq, num_hidden_layers=1)


@pytest.fixture(scope="module")
def three_layers(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("three"), "qwen2", write_gptq, num_hidden_layers=3)


def logits_after(backend, tokens, slot=0):
    return values_of(feed(backend, backend.slots[slot], tokens)[0])


@pytest.mark.parametrize("cache_mode", ["fp16", "q8"])
def test_a_rows_logits_are_the_same_in_a_prompt_a_graph_and_a_restored_prefix(one_layer, cache_mode):
    with gpu_or_emulation() as gpus:
        backend = load(one_layer.folder, cache_mode=cache_mode)
        first, second = backend.slots[:2]
        in_a_prompt = [values_of(row) for row in feed(backend, first, TEXT, len(TEXT))]
        backend.restore_prefix(
            second, TEXT[:63], safetensors.numpy.load(safetensors.numpy.save(backend.save_prefix(first, 63)))
        )
        backend.rewind(first, 5)
        for slot, end in ((1, 64), (1, 65), (0, 6)):
            assert np.array_equal(logits_after(backend, TEXT[:end], slot), in_a_prompt[end - 1])
        assert HAS_GPU or gpus.replays >= 3
    expected = stock_logits(one_layer.twin)(TEXT)[-1]
    assert np.linalg.norm(in_a_prompt[-1] - expected) < 0.03 * np.linalg.norm(expected)


@needs_no_gpu
def test_a_layer_takes_eight_launches_and_a_step_is_one_graph(three_layers):
    with emulated_gpus(GIB) as gpus:
        backend = load(three_layers.folder)
        gpus.launches.clear()
        feed(backend, backend.slots[0], TEXT[:2])
        of_a_layer = Counter(prepare=2, multiply=4, rotate_and_store=1, attend=1)
        assert Counter(gpus.launches) == sum([of_a_layer] * 3, Counter(prepare=1, multiply=1))  # and the head's
        launches, replays = len(gpus.launches), gpus.replays
        feed(backend, backend.slots[0], TEXT[:3])
        assert (len(gpus.launches), gpus.replays) == (launches, replays + 1)


def test_a_key_beyond_float16_is_an_error(tmp_path, caplog):
    def enlarge(tensors):
        tensors["model.layers.0.self_attn.k_proj.weight"][0] = 60_000

    folder = edit_tensors(tiny(tmp_path, "llama", num_hidden_layers=1).folder, enlarge)
    with gpu_or_emulation(), pytest.raises(AntislopError, match="only a finite float16 will do"):
        load(folder)
    assert "cuda:0: it computed the number" in caplog.text


@pytest.mark.parametrize(("family", "cache_mode"), [("llama", "q8"), ("qwen3_5", "fp16")])
def test_the_gpu_reads_prompts_for_the_cpus_layers(tmp_path, monkeypatch, caplog, family, cache_mode):
    """The CPU goes on from the pages and the recurrent state that the GPU left."""
    from exl_antislop.runtime.gpu.offload import OffloadedExecutor

    heads = {"linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_value_head_dim": 32}
    pair, lent, run = tiny(tmp_path, family, **heads if family == "qwen3_5" else {}), [], OffloadedExecutor.run_on_gpu
    monkeypatch.setattr(
        OffloadedExecutor, "run_on_gpu", lambda *given: lent.append(len(given[1].positions)) or run(*given)
    )
    expected = stock_logits(pair.twin)(TEXT)
    with gpu_or_emulation():
        backend = load(pair.folder, gpu_layers=1, cache_mode=cache_mode)
        first, second = backend.slots[:2]
        feed(backend, first, TEXT[:2])
        [[one], [other]] = backend.forward([Feed(second, TEXT[:3], 1), Feed(first, TEXT[2:69], 1)])
        errors = [
            error(one, expected[2]),
            error(other, expected[68]),
            error(feed(backend, first, TEXT)[0], expected[69]),
        ]
    assert max(errors) < 0.03 and lent[-1] == 67 and "cannot be used" not in caplog.text


def vram_for(folder, *placement):
    """What the estimate gives the last layers."""
    model, options = find_model(folder, LoadOptions()), LoadOptions(**SIZES)
    weights = loading.Weights.open(folder, model.config)
    return loading.make_plan(loading.measure(weights, "fp16"), 2048, options, {0: GIB}).placement.estimate.on_gpu(
        *placement
    )


@needs_no_gpu
def test_a_model_split_over_gpus_gives_the_logits_of_the_whole_one(three_layers):
    with emulated_gpus(GIB):
        whole = logits_after(load(three_layers.folder), TEXT[:3])
    two_layers = vram_for(three_layers.folder, range(1, 3))
    with emulated_gpus(two_layers - 1, two_layers) as gpus:
        backend = load(three_layers.folder)
        assert np.array_equal(logits_after(backend, TEXT[:3]), whole) and min(gpus.used) > 30_000
        backend.unload()
        gc.collect()  # the interpreter leaves cycles
        assert gpus.used == [0, 0]


@needs_no_gpu
def test_experts_stay_in_ram_before_any_layer_goes_to_the_cpu(tmp_path, caplog):
    pair = tiny(
        tmp_path, "gemma4_moe", num_hidden_layers=1, layer_types=["full_attention"], num_experts=3, top_k_experts=2
    )
    with emulated_gpus(vram_for(pair.folder, range(1), range(1))) as gpus, caplog.at_level("INFO", "exl_antislop"):
        backend = load(pair.folder)
        assert error(feed(backend, backend.slots[0], TEXT[:20])[0], stock_logits(pair.twin)(TEXT)[19]) < ON_A_GPU
        assert "0 layers on the CPU, 1 on cuda:0" in caplog.text and "experts of 1 of those in RAM" in caplog.text
        assert len(gpus.pinned) == 4  # gate and up, down, and a pass's inputs and results


@needs_no_gpu
@pytest.mark.parametrize(("backend", "layers"), [("native", 1), ("native", 0), ("transformers", 0)])
def test_by_default_as_many_layers_as_fit_go_to_the_gpu(three_layers, caplog, backend, layers):
    with emulated_gpus(vram_for(three_layers.folder, range(3 - layers, 3))):
        loaded = load(three_layers.folder, backend)
        assert (
            error(feed(loaded, loaded.slots[0], TEXT[:3])[0], stock_logits(three_layers.twin)(TEXT)[2]) < WITH_THE_CPU
        )
    assert f"Only {layers} of its 3 layers fit" in caplog.text


def test_transformers_runs_another_architecture_on_the_same_kernels(tmp_path):
    pair = write_exl3(make_small_model(tmp_path / "plain", "olmo2", **TINY), tmp_path)
    with gpu_or_emulation() as gpus:
        backend = load(pair.folder, None, gpu_layers=1)
        assert error(feed(backend, backend.slots[0], TEXT[:5])[0], stock_logits(pair.twin)(TEXT)[4]) < WITH_THE_CPU
    assert backend.name == "transformers" and (HAS_GPU or "multiply" in gpus.launches)


def test_a_model_of_another_build_runs_on_a_gpu(tmp_path):
    plain = make_small_model(
        tmp_path / "plain", "opt", ffn_dim=128, word_embed_proj_dim=128, init_std=0.1, vocab_size=256
    )
    with gpu_or_emulation(), torch.no_grad():
        model = load_packed(plain, layer_devices=[torch.device("cpu"), torch.device("cuda:0")])
        logits = model(torch.tensor([TEXT[:9]])).logits[0].cpu().numpy()
    assert np.allclose(logits, stock_logits(plain)(TEXT[:9]), atol=0.02)


@needs_no_gpu
def test_right_kernels_pass_the_check_at_load(three_layers, caplog):
    with emulated_gpus(GIB, checks=CHECKS) as gpus:
        backend = load(three_layers.folder, gpu_layers=1, max_seq_len=32, chunk_size=16, slots=1)
        assert gpus.used[0] and gpus.replays and not caplog.text and not any(slot.tokens for slot in backend.slots)


def spoil(monkeypatch, name, change):
    owner, method = name.rsplit(".", 1)
    owner = pkgutil.resolve_name(f"exl_antislop.runtime.gpu.{owner}")
    right = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given, **named: change(right(*given, **named)))


def without_triton(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("exl_antislop.runtime.gpu.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(name)
    monkeypatch.setitem(sys.modules, "triton", None)


def wrong_products(monkeypatch):
    spoil(monkeypatch, "matmul.Product._multiply", lambda result: result * 1.01)


def wrong_attention(monkeypatch):
    spoil(monkeypatch, "attention.AttentionLayer.rotate_and_store", lambda queries: -queries)


@needs_no_gpu
@pytest.mark.parametrize(
    ("backend", "fault", "cause"),
    [
        ("native", without_triton, "triton"),
        ("native", wrong_products, "its product with a trial matrix is wrong"),
        ("native", wrong_attention, "its results for layer 0 are not the CPU's"),
        ("transformers", without_triton, "triton"),
        ("transformers", wrong_products, "its product with a trial matrix is wrong"),
    ],
)
def test_the_cpu_takes_over_from_kernels_that_are_missing_or_wrong(
    one_layer, monkeypatch, caplog, backend, fault, cause
):
    expected = stock_logits(one_layer.twin)(TEXT)[-1]
    with emulated_gpus(GIB, checks=CHECKS) as gpus:
        fault(monkeypatch)
        loaded = load(one_layer.folder, backend, gpu_layers=-1)
        assert error(feed(loaded, loaded.slots[0], TEXT)[0], expected) < WITH_THE_CPU and gpus.used == [0]
    assert re.search(f"runs on the CPU, since the Triton kernels cannot be used on cuda:0: .*{cause}", caplog.text)


def refuse(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@needs_no_gpu
@pytest.mark.parametrize("record", [refuse, lambda *_: lambda: None], ids=["refused", "stale"])
def test_launches_take_over_from_graphs_that_fail(one_layer, monkeypatch, caplog, record):
    monkeypatch.setattr("exl_antislop.runtime.gpu.device.Recorder.record", record)
    with emulated_gpus(GIB, checks=["graphs"]):
        backend = load(one_layer.folder)
        assert error(feed(backend, backend.slots[0], TEXT[:1])[0], stock_logits(one_layer.twin)(TEXT)[0]) < ON_A_GPU
    assert caplog.text.count("CUDA graphs cannot be used on cuda:0") == 1


@needs_no_gpu
def test_the_quickest_tiles_are_chosen_and_remembered(one_layer, tmp_path, monkeypatch):
    from triton.runtime.errors import OutOfResources

    from exl_antislop.runtime.gpu import executor, tuning

    clock, used = [0], []

    def step(self, batch, _):
        tile = self.gpu.tiles[len(batch.positions) == 1]
        used.append(tile)
        if tile.stages == 4:
            raise OutOfResources(2, 1, "shared memory")
        clock[0] += 1 / (tile.rows * tile.columns)
        return np.zeros((1, 256), np.float32)

    monkeypatch.setattr(executor.GpuExecutor, "run", step)
    monkeypatch.setattr(tuning, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path)
    with emulated_gpus(GIB, tuning=True):
        for passes in (range(30, 40), [2]):  # the second load has only its trial passes
            used.clear()
            backend = load(one_layer.folder)
            assert len(used) in passes
            feed(backend, backend.slots[0], TEXT[:1])
            feed(backend, backend.slots[0], TEXT)
            assert [tile[:2] for tile in used[-2:]] == [(16, 128), (128, 128)]


# With its cache and the slack, a GPU needs 131 MiB for each of these layers, 212 for the head, and 384 to work.
LAYER = LayerSize(100 * MIB, cache_per_token=25 * MIB)


def placed(free, gpu_layers=None, layers=(LAYER,) * 10, free_ram=0):
    estimate = MemoryEstimate(ModelSize(1200 * MIB, layers, 200 * MIB, 0, 0), context=1, tokens=1, sequences=1, rows=1)
    placement = place(estimate, {index: size * MIB + 1 for index, size in enumerate(free)}, gpu_layers, free_ram * MIB)
    devices = "".join(str(index) * len(layers) for index, layers in placement.gpus.items())
    return (
        ("~" if placement.offloads_prefill else "-") * len(placement.on_cpu)
        + devices
        + "e" * len(placement.experts_in_ram)
    )


@pytest.mark.parametrize(
    ("free", "gpu_layers", "expected"),
    [
        ([1906], None, "0000000000"),
        ([1905], None, "-000000000"),
        ([727], None, "---------0"),
        ([726], None, "----------"),
        ([2000, 3000], None, "1111111111"),
        ([1039, 1251], None, "0000011111"),
        ([646, 989, 514], None, "-----00111"),
        ([9999], 3, "-------000"),
        ([1039, 1251], 7, "---0011111"),
        ([9999], 99, "0000000000"),
        ([500], -1, "0000000000"),
        ([858, 700], 7, "---1111100"),
    ],
)
def test_the_layers_that_each_gpu_gets(free, gpu_layers, expected):
    assert placed(free, gpu_layers) == expected


def test_what_else_bears_on_placement():
    mixtures = (LayerSize(100 * MIB, 25 * MIB, experts=50 * MIB),) * 10  # 53 MiB less with its experts in RAM
    assert placed([1906 - 106], layers=mixtures) == "0000000000ee"
    assert placed([596 + 78 * 4], layers=mixtures) == "------0000eeee"
    sharing = (LAYER,) * 7 + (LayerSize(100 * MIB, 25 * MIB, reads_earlier_cache=True),) * 3
    assert [placed([9999], count, sharing) for count in (3, 4)] == ["----------", "------0000"]
    assert [placed([1251], free_ram=size) for size in (9999, 2000)] == ["~~~~~~0000", "-----00000"]  # lending takes 125


@needs_no_gpu
def test_a_named_gpu_is_the_only_one_used(one_layer):
    with emulated_gpus(8 * GIB, 4 * GIB) as gpus:
        load(one_layer.folder, device="cuda:1")
        load(one_layer.folder, gpu_layers=0)
    assert gpus.peak[0] == 0 and gpus.peak[1] > 30_000


@needs_no_gpu
@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([], {"gpu_layers": 2}, "--gpu-layers needs a GPU"),
        ([GIB], {"device": "cuda:3"}, "the device 'cuda:3' cannot be used"),
        ([GIB], {"device": "cpu", "gpu_layers": 2}, "contradict each other"),
        ([GIB], {"device": "cuda", "gpu_layers": 0}, "contradict each other"),
        ([200_000], {"gpu_layers": -1}, "does not fit in memory"),
    ],
)
def test_what_cannot_be_placed_is_refused(one_layer, sizes, options, message):
    with emulated_gpus(*sizes), pytest.raises(AntislopError, match=message):
        load(one_layer.folder, **options)


@needs_no_gpu
@needs_exllamav2
def test_weights_too_large_for_exllamav2_go_to_the_backend_that_can_offload(three_layers):
    with emulated_exllamav2([20_000]):
        choice = choose_backend(find_model(three_layers.folder, LoadOptions()), None, LoadOptions())
    assert choice.loader.name == "native" and "do not fit the free VRAM" in choice.reason
