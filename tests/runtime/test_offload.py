"""Packed models on cards, whole and split. With a real card, the tests that need only one run on it."""

import numpy as np
import pytest
import torch

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import Feed
from exl_antislop.backends.registry import choose_backend, load_backend
from exl_antislop.backends.transformers import needs
from exl_antislop.backends.transformers.packed import load_packed
from exl_antislop.backends.transformers.placement import place
from exl_antislop.engine.payoff import Payoff
from exl_antislop.models.finding import find_model
from exl_antislop.models.options import LoadOptions
from tests.backends import hybrids
from tests.backends.emulation import emulated_exllamav2, needs_exllamav2
from tests.backends.reference import HAS_CARD, error, feed, stock_logits, values_of
from tests.exl2_folders import FAMILIES, make_family, write_exl2, write_gptq
from tests.runtime.cards import GIB, card_or_emulation, emulated_cards

TEXT = list(range(100, 175))
FORK = [*TEXT[:40], *range(7, 27)]
SIZES = {"chunk_size": 48, "slots": 2, "max_seq_len": 128, "progress": False}
needs_no_card = pytest.mark.skipif(HAS_CARD, reason="there is a real card")


def load(folder, **options):
    return load_backend(folder, "transformers", LoadOptions(**SIZES, **options))


def errors_against(backend, twin):
    """A prefill, a copied prefix, a rewind, and then passes that are repeated often enough to be replayed."""
    text, fork = map(stock_logits(twin), (TEXT, FORK))
    first, second = backend.slots[:2]
    rows = [*zip(feed(backend, first, TEXT, 3), text[-3:], strict=True)]
    backend.copy(first, second, 40)
    backend.rewind(first, 30)
    for _ in range(3):
        rows.append((feed(backend, first, TEXT[: len(first.tokens) + 1])[0], text[len(first.tokens) - 1]))
        one, other = len(first.tokens), len(second.tokens)
        found = backend.forward([Feed(first, TEXT[one : one + 1], 1), Feed(second, FORK[other : other + 2], 2)])
        rows += zip([*found[0], *found[1]], [text[one], *fork[other : other + 2]], strict=True)
    errors = [error(*pair) for pair in rows]  # only now, so that a row that a later pass overwrote would show
    backend.unload()
    return np.array(errors)


# With no card, two families stand for GPTQ. Its layers differ from EXL2's only inside the products.
CASES = [(family, write_exl2) for family in FAMILIES]
CASES += [(family, write_gptq) for family in (FAMILIES if HAS_CARD else ("llama", "mixtral"))]


@pytest.mark.parametrize(("family", "write"), CASES)
def test_each_family_on_a_card_matches_its_twin(tmp_path, caplog, family, write):
    pair = write(make_family(tmp_path / "plain", family), tmp_path)
    with card_or_emulation():
        assert errors_against(load(pair.folder), pair.twin).max() < 0.01
    assert "cannot be used" not in caplog.text  # neither the kernels nor the graphs gave way


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_model_split_with_the_cpu_matches_its_twin(tmp_path, family):
    pair = write_exl2(make_family(tmp_path / "plain", family), tmp_path)
    with card_or_emulation():
        errors = errors_against(load(pair.folder, gpu_layers=1), pair.twin)
    # The CPU kernel rounds activations to bytes, which is what the least error shows.
    assert errors.min() > 0.003 and errors.max() < 0.08


@pytest.mark.parametrize(("architecture", "gpu_layers"), [("lfm2", 2), ("qwen3_5_text", 1)])
def test_a_hybrid_model_rewinds_on_a_card(tmp_path, architecture, gpu_layers):
    pair = write_gptq(make_small_model(tmp_path / "plain", architecture, **hybrids.FAMILIES[architecture]), tmp_path)
    expected = stock_logits(pair.twin)(FORK)
    with card_or_emulation():
        backend = load(pair.folder, gpu_layers=gpu_layers)
        for end in (40, 41, 42):
            feed(backend, backend.slots[0], TEXT[:end])
        backend.rewind(backend.slots[0], 40)
        assert error(feed(backend, backend.slots[0], FORK[:43])[0], expected[42]) < 0.05


def test_a_model_of_another_build_runs_on_a_card(tmp_path):
    plain = make_small_model(tmp_path / "plain", "opt", ffn_dim=256, word_embed_proj_dim=128, init_std=0.1)
    with card_or_emulation(), torch.no_grad():
        model = load_packed(plain, layer_devices=[torch.device("cpu"), torch.device("cuda:0")])
        logits = model(torch.tensor([TEXT])).logits[0].cpu().numpy()
    assert np.allclose(logits, stock_logits(plain)(TEXT), atol=0.02)


def test_a_draft_model_on_the_same_card_gives_the_same_text_in_fewer_passes(small_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Payoff, "best_depth", lambda self: 3)
    large, other = write_exl2(small_folder, tmp_path).folder, write_gptq(small_folder, tmp_path).folder
    request = {"seed": 1, "temperature": 0.3, "top_k": 2, "max_tokens": 16, "min_tokens": 16}
    results = []
    for draft in ({}, {"draft_model": other, "draft": 3}, {"draft_model": large, "draft": 3}):
        with card_or_emulation(), Engine.load(large, device="cuda", **SIZES, **draft) as engine:
            results.append(engine.generate("The story begins", **request))
    # Two roundings of random weights may never agree, so only the model's own copy is sure to guess right.
    alone, with_another, with_itself = results
    assert with_another.text == with_itself.text == alone.text
    assert alone.usage.model_passes == 16
    assert with_itself.usage.model_passes <= 5  # one for the prompt, and then four tokens a pass


# Ten layers of 100 bytes with 25 of cache. With the slack, a card needs 130 for each, 208 for the head, and 50 to work.
TEN_LAYERS = needs.Needs((100,) * 10, 999, 200, False, context=1, slots=1, cache_of_layer=25, working=50)


@pytest.mark.parametrize(
    ("free", "gpu_layers", "expected"),
    [
        ([1558], None, "0000000000"),
        ([1557], None, "-000000000"),
        ([388], None, "---------0"),
        ([387], None, "----------"),
        ([2000, 3000], None, "1111111111"),
        ([700, 910], None, "0000011111"),
        ([310, 650, 179], None, "-----00111"),
        ([9999], 3, "-------000"),
        ([700, 910], 7, "---0011111"),
        ([9999], 99, "0000000000"),
        ([388], -1, "0000000000"),
        ([520, 400], 7, "---1111000"),
    ],
)
def test_the_layers_that_each_card_gets(free, gpu_layers, expected):
    cards = {torch.device("cuda", index): size for index, size in enumerate(free)}
    devices = place(TEN_LAYERS, cards, gpu_layers).devices()
    assert "".join("-" if device.type == "cpu" else str(device.index) for device in devices) == expected


@pytest.fixture(scope="module")
def four_layers(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("four")
    return write_exl2(make_family(scratch / "plain", "qwen3", num_hidden_layers=4), scratch)


def all_logits(backend):
    slot = backend.slots[0]
    return np.array([values_of(feed(backend, slot, TEXT[:end])[0]) for end in (60, 61, 62, 63)])


@needs_no_card
def test_a_model_split_over_cards_gives_the_logits_of_the_whole_one(four_layers):
    with emulated_cards(8 * GIB) as cards:
        whole = all_logits(load(four_layers.folder))
    two_layers = needs.measure_needs(four_layers.folder, LoadOptions(**SIZES)).on_a_card(range(2, 4))
    with emulated_cards(two_layers - 1, two_layers) as cards:
        backend = load(four_layers.folder)
        assert np.array_equal(all_logits(backend), whole)
        assert min(cards.used) > 2 * 70_000  # a layer has 147,456 weights of about 4.5 bits
        backend.unload()
        assert cards.used == [0, 0]


@needs_no_card
@pytest.mark.parametrize(("room", "layers"), [(range(3, 4), 1), (range(1, 4), 3), (range(0), 0)])
def test_by_default_as_many_layers_as_fit_go_to_the_card(four_layers, caplog, room, layers):
    with emulated_cards(needs.measure_needs(four_layers.folder, LoadOptions(**SIZES)).on_a_card(room)):
        errors = errors_against(load(four_layers.folder), four_layers.twin)
    assert f"Only {layers} of its 4 layers fit" in caplog.text and errors.max() < 0.08


@needs_no_card
def test_a_named_card_is_the_only_one_used(four_layers):
    with emulated_cards(8 * GIB, 4 * GIB) as cards:
        load(four_layers.folder, device="cuda:1")
        load(four_layers.folder, gpu_layers=0)
    assert cards.peak[0] == 0 and cards.peak[1] > 4 * 70_000


@needs_no_card
@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([], {"gpu_layers": 2}, "--gpu-layers needs a card"),
        ([GIB], {"device": "cuda:3"}, "the device 'cuda:3' cannot be used"),
        ([GIB], {"device": "cpu", "gpu_layers": 2}, "contradict each other"),
        ([GIB], {"device": "cuda", "gpu_layers": 0}, "contradict each other"),
        ([200_000], {"gpu_layers": -1}, "does not fit in memory"),
    ],
)
def test_what_cannot_be_placed_is_refused(four_layers, sizes, options, message):
    with emulated_cards(*sizes), pytest.raises(AntislopError, match=message):
        load(four_layers.folder, **options)


@needs_no_card
@needs_exllamav2
def test_weights_too_large_for_exllamav2_go_to_the_layers_that_can_be_split(four_layers):
    with emulated_exllamav2([200_000]):
        choice = choose_backend(find_model(four_layers.folder, LoadOptions()), None, LoadOptions())
    assert choice.entry.name == "transformers" and "do not fit the free VRAM" in choice.reason
