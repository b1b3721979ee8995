import math

import numpy as np
import pytest
import torch
import transformers as hf

from exl_antislop.backends.device_logits import DeviceLogits, rows_of
from exl_antislop.generation.logprobs import logprob_of
from exl_antislop.logits import HostLogits
from exl_antislop.sampling import filters
from exl_antislop.sampling.filters import Distribution
from exl_antislop.sampling.sampler import Sampler
from exl_antislop.sampling.settings import SamplerSettings
from tests.scripted import EOS, EOS2, FIRST_BYTE, Babbles, Run, ScriptedTokenizer, Wants

TOKENIZER = ScriptedTokenizer([f"w{number}".encode() for number in range(3000)])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=[HostLogits, lambda row: DeviceLogits(torch.from_numpy(row).to(DEVICE))], ids=["host", "device"])
def wrap(request):
    return request.param


def random_row(seed):
    return np.random.default_rng(seed).normal(0, 3, TOKENIZER.size).astype(np.float32)


def sampler_after(prompt, generated=(), **settings):
    sampler = Sampler(SamplerSettings(**settings), TOKENIZER, prompt, ending_tokens=[EOS, EOS2])
    for token in generated:
        sampler.push(sampler.open(HostLogits(random_row(token))), token)
    return sampler


def dense(candidates):
    probabilities = np.zeros(TOKENIZER.size)
    probabilities[candidates.tokens] = candidates.probabilities
    return probabilities


@pytest.mark.parametrize(
    ("settings", "processors"),
    [
        ({}, []),
        ({"temperature": 0.7}, [hf.TemperatureLogitsWarper(0.7)]),
        ({"top_k": 40}, [hf.TopKLogitsWarper(40)]),
        ({"top_k": 900}, [hf.TopKLogitsWarper(900)]),
        ({"top_p": 0.9}, [hf.TopPLogitsWarper(0.9)]),
        ({"top_p": 0}, [hf.TopPLogitsWarper(0.0)]),
        ({"min_p": 0.05}, [hf.MinPLogitsWarper(0.05)]),
        ({"typical_p": 0.6}, [hf.TypicalLogitsWarper(0.6)]),
        ({"top_p": 0.8, "min_p": 0.01}, [hf.TopPLogitsWarper(0.8), hf.MinPLogitsWarper(0.01)]),
        (
            {"temperature": 1.5, "top_k": 99, "top_p": 0.9, "min_p": 0.05},
            [
                hf.TemperatureLogitsWarper(1.5),
                hf.TopKLogitsWarper(99),
                hf.TopPLogitsWarper(0.9),
                hf.MinPLogitsWarper(0.05),
            ],
        ),
        (
            {"temperature": 2, "min_p": 0.1, "temperature_last": True},
            [hf.MinPLogitsWarper(0.1), hf.TemperatureLogitsWarper(2.0)],
        ),
        ({"repetition_penalty": 1.4}, [hf.RepetitionPenaltyLogitsProcessor(1.4)]),
        ({"repetition_penalty": 1.4, "penalty_range": 100}, [hf.RepetitionPenaltyLogitsProcessor(1.4, 800)]),
        ({"logit_bias": {"7": 12, "8": -3}}, [hf.SequenceBiasLogitsProcessor([[[7], 12.0], [[8], -3.0]])]),
        ({"banned_tokens": list(range(5, 2000))}, [hf.SuppressTokensLogitsProcessor(list(range(5, 2000)))]),
        ({"min_tokens": 1, "logit_bias": {EOS: 30}}, [hf.MinNewTokensLengthLogitsProcessor(900, 1, [EOS, EOS2])]),
    ],
)
def test_samplers_agree_with_transformers(wrap, settings, processors):
    for seed in range(5):
        row, prompt = random_row(seed), np.random.default_rng(seed).integers(0, TOKENIZER.size, 900).tolist()
        expected = hf.LogitsProcessorList(processors)(torch.tensor([prompt]), torch.tensor(row[None]).double())
        ours = sampler_after(prompt, **settings).open(wrap(row)).scores.candidates
        np.testing.assert_allclose(dense(ours), expected.softmax(-1)[0], atol=1e-6)


WORKED = np.array([0.04, 0.5, 0.25, 0.15, 0.06])
CANDIDATES = Distribution(np.arange(5), WORKED)


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        (filters.top_a(CANDIDATES, 0.5), [1, 2, 3]),  # at least 0.5 × 0.5² = 0.125
        (filters.tail_free(CANDIDATES, 0.6), [1]),  # the bends are 0.15, 0.01 and 0.07: 65%, 70% and 100%
        (filters.tail_free(CANDIDATES, 0.68), [1, 2]),
        (filters.tail_free(CANDIDATES, 0.9), [1, 2, 3]),
        (filters.exclude_top_choices(CANDIDATES, 0.1), [0, 3, 4]),
        (filters.exclude_top_choices(CANDIDATES, 0.3), [0, 1, 2, 3, 4]),
        (filters.mirostat_2(CANDIDATES, 2.5), [1, 2]),  # surprises of 1 and 2 bits; the next has 2.7
        (filters.mirostat_2(CANDIDATES, -1), [1]),
    ],
)
def test_filters_on_worked_numbers(kept, expected):
    assert kept.tokens.tolist() == expected
    assert kept.probabilities == pytest.approx(WORKED[expected] / WORKED[expected].sum())


def test_mirostat_1_on_an_exact_zipf_curve():
    zipf = np.arange(1, 1001.0) ** -2
    kept = filters.mirostat_1(Distribution(np.arange(1000), zipf / zipf.sum()), 6, 1000)
    assert len(kept.tokens) == 8  # (1 × 2⁶ ÷ (1 − 1/1000)) ^ ½ = 8.004


@pytest.mark.parametrize(("settings", "count"), [({"top_a": 0.5}, 3), ({"tfs": 0.68}, 2), ({"mirostat_mode": 2}, 2)])
def test_settings_reach_their_filters(settings, count):
    sampler = sampler_after([0], mirostat_tau=1.25, **settings)  # mu starts at 2.5
    assert len(sampler.open(HostLogits(np.log(WORKED, dtype=np.float32))).scores.candidates.tokens) == count


def test_xtc_applies_with_its_probability():
    logits = HostLogits(np.log(WORKED, dtype=np.float32))
    sizes = [
        len(sampler_after([0], seed=seed, xtc_probability=0.3).open(logits).scores.candidates.tokens)
        for seed in range(999)
    ]
    assert set(sizes) == {3, 5} and sizes.count(3) / 999 == pytest.approx(0.3, abs=0.05)


def test_mirostat_moves_mu_by_the_error_in_surprise():
    sampler = sampler_after([0], mirostat_mode=2, mirostat_tau=3, mirostat_eta=0.5)
    logits = HostLogits(np.log(WORKED, dtype=np.float32))
    sampler.push(sampler.open(logits), 2)
    assert sampler.open(logits).mu == pytest.approx(6 - 0.5 * (2 - 3))


def shifts(sampler):
    logits = sampler.open(HostLogits(np.zeros(TOKENIZER.size, np.float32))).scores.logits
    return {token: round(float(value), 4) for token, value in enumerate(logits.take(np.arange(len(logits)))) if value}


def test_frequency_and_presence_count_the_output_only():
    settings = {"frequency_penalty": 0.5, "presence_penalty": 0.25}
    assert shifts(sampler_after([9, 7], [7, 8, 7], **settings)) == {7: -1.25, 8: -0.75}
    assert shifts(sampler_after([9, 7], [7, 8, 7], penalty_range=1, **settings)) == {7: -0.75}


def test_dry_penalises_the_token_that_extends_a_repeat():
    settings = {"dry_multiplier": 0.8, "dry_base": 2}
    assert shifts(sampler_after([5, 6, 7, 8, 9, 6, 7, 10, 7, 11, 5, 6, 7], **settings)) == {8: -1.6, 10: -0.8}
    assert shifts(sampler_after([5, 6, 7, 8, 9, 6, 7, 10, 5, 6, 7], dry_range=6, **settings)) == {10: -0.8}
    colon = FIRST_BYTE + ord(":")
    assert shifts(sampler_after([5, colon, 7, 8, 5, colon, 7], **settings)) == {}


def test_every_stateful_sampler_follows_a_rewind():
    settings = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "penalty_range": 5, "dry_multiplier": 2}
    settings |= {"mirostat_mode": 2, "xtc_probability": 0.5, "seed": 1, "min_tokens": 5}
    prompt, kept = [5, 6, 7, 8], [5, 6, 9]
    sampler = sampler_after(prompt, kept, **settings)
    first = sampler.open(HostLogits(random_row(5)))
    sampler.push(first, 7)
    for token in (5, 6, 8, 8, 5, 6):
        sampler.push(sampler.open(HostLogits(random_row(token))), token)
    sampler.truncate(len(kept))
    sampler.push(first, 5)
    straight = sampler_after(prompt, [*kept, 5], **settings)
    for each in (sampler, straight):
        each.push(each.open(HostLogits(random_row(1))), 6)
    assert shifts(sampler) == shifts(straight)
    assert sampler.open(HostLogits(random_row(2))).mu == straight.open(HostLogits(random_row(2))).mu


def test_with_nothing_on_the_logits_are_not_even_copied():
    logits = HostLogits(random_row(0))
    assert sampler_after([1, 2, 3]).open(logits).scores.logits is logits


def test_logprobs_are_the_models_own(wrap):
    row = random_row(0)
    expected = torch.tensor(row).log_softmax(0)
    result = logprob_of(wrap(row), 9, 3)
    assert result.logprob == pytest.approx(expected[9].item(), abs=1e-4)
    assert [token for token, _ in result.top] == expected.topk(3).indices.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("place", ["cpu", "gpu"])
@pytest.mark.parametrize("taken", [slice(None), slice(2, 3)], ids=["all rows", "one row"])
def test_a_held_row_does_not_keep_its_batch_alive(dtype, place, taken):
    class OnGpu(torch.Tensor):  # stands in where there is no GPU
        device = torch.device("cuda")

    batch = torch.arange(4 * 64, dtype=dtype).reshape(4, 64)
    if place == "gpu":
        batch = batch.cuda() if DEVICE == "cuda" else batch.as_subclass(OnGpu)
    row = rows_of(batch[taken], 60)[-1]
    assert isinstance(row, DeviceLogits) == (place == "gpu") and len(row) == 60
    memory = row._values if place == "gpu" else row._values.base
    assert memory.untyped_storage().nbytes() == 60 * 4


def test_only_allowed_tokens_stay(wrap):
    assert wrap(np.array([3, 2, 1], np.float32)).only(np.array([False, True, True])).best() == (1, 2)


def test_draws_follow_the_probabilities():
    candidates = sampler_after([0]).open(HostLogits(np.log(WORKED, dtype=np.float32))).scores.candidates
    draws = [candidates.draw(step / 1000) for step in range(1000)]
    assert np.bincount(draws) / 1000 == pytest.approx(WORKED, abs=0.002)
    assert 0 not in [candidates.draw(step / 100, without=0) for step in range(100)]


def test_min_tokens_and_ignore_eos_hold_off_the_end(make_engine):
    engine = make_engine(Babbles(["a"], eos=99))
    assert [Run(engine, **more).text for more in ({}, {"min_tokens": 3}, {"ignore_eos": True, "max_tokens": 5})] == [
        "",
        "aaa",
        "aaaaa",
    ]


def test_token_healing_lets_the_first_token_finish_the_prompts_last(make_engine):
    engine = make_engine(Wants(" x", "://·host"))
    assert [Run(engine, "http:", token_healing=healing).text for healing in (False, True)] == [" x", "//host"]


def test_logits_that_are_not_numbers_are_an_error(make_engine):
    with pytest.raises(Exception, match="not numbers"):
        Run(make_engine(Babbles(["a"], eos=math.nan)))


def softmax(logits):
    weights = np.exp(np.array(logits) - max(logits))
    return weights / weights.sum()


def first_three(wrap, logits, **settings):
    row = np.full(TOKENIZER.size, -np.inf, np.float32)
    row[10:13] = logits
    return dense(sampler_after([0], **settings).open(wrap(row)).scores.candidates)[10:13]


HALF_AND_QUARTERS = np.log([0.5, 0.25, 0.25])
FULLNESS = 1.5 / math.log2(3)  # its entropy is 1.5 bits


@pytest.mark.parametrize(
    ("logits", "settings", "expected"),
    [
        ([5, 4, 3], {"smoothing_factor": 0.5}, [0, -0.5, -2]),  # −f·d²
        ([5, 4, 3], {"smoothing_factor": 0.5, "smoothing_curve": 2}, [0, -0.5, -3]),  # −f·d²/2 + f·d³/2
        ([5, 4, 3], {"smoothing_factor": 0.5, "temperature": 2}, [0, -0.125, -0.5]),
        ([5, 4, 3], {"smoothing_factor": 0.1, "min_p": 0.2}, [0, -0.1, -0.4]),
        ([5, 4, 3], {"smoothing_factor": 0.1, "min_p": 0.2, "temperature_last": True}, [0, -0.1, -np.inf]),
        ([5, 4, 0], {"top_n_sigma": 1, "temperature": 50}, [0, -0.02, -np.inf]),  # σ is 2.16
        ([5, 4, 0], {"top_n_sigma": 2.4}, [5, 4, 0]),
        (HALF_AND_QUARTERS, {"dynatemp_range": 0.5}, HALF_AND_QUARTERS / (0.5 + FULLNESS)),
        (HALF_AND_QUARTERS, {"dynatemp_range": 0.5, "temperature_last": True}, HALF_AND_QUARTERS / (0.5 + FULLNESS)),
        (
            HALF_AND_QUARTERS,
            {"temperature": 0, "dynatemp_range": 2, "dynatemp_exponent": 2},
            HALF_AND_QUARTERS / (2 * FULLNESS**2),
        ),
        ([1, -np.inf, -np.inf], {"dynatemp_range": 1}, [0, -np.inf, -np.inf]),
        (np.log([0.7, 0.2, 0.1]), {"adaptive_target": 0.1}, [-40 / 3, -5 / 6, 0]),  # x is 2, 1/3 and 0
    ],
)
def test_reshaping_samplers_on_worked_numbers(wrap, logits, settings, expected):
    assert first_three(wrap, logits, **settings) == pytest.approx(softmax(expected), abs=1e-5)


def test_adaptive_p_makes_up_for_what_it_drew():
    sampler = sampler_after([0], adaptive_target=0.3, adaptive_decay=0.75)
    logits = HostLogits(np.log(WORKED, dtype=np.float32))
    sampler.push(sampler.open(logits), 1)  # the mean becomes 0.75 × 0.3 + 0.25 × 0.5 = 0.35, so the aim is 0.25
    x = np.abs(WORKED - 0.25) / 0.3
    assert sampler.open(logits).scores.candidates.probabilities == pytest.approx(
        softmax(5 - 10 * x**2 / (1 + x)), abs=1e-5
    )


@pytest.mark.parametrize(
    "settings", [{"smoothing_factor": 0.3}, {"dynatemp_range": 0.9}, {"top_n_sigma": 1.5}, {"adaptive_target": 0.2}]
)
def test_after_a_rewind_a_sampler_goes_on_as_if_the_token_had_never_been_there(settings):
    rewound, straight = (sampler_after([0], [5], min_p=0.01, **settings) for _ in range(2))
    row = random_row(1)
    best, second = np.argsort(-row)[:2].tolist()
    position = rewound.open(HostLogits(row))
    rewound.push(position, best)
    rewound.push(rewound.open(HostLogits(random_row(2))), 7)
    rewound.rule_out(position, is_sure=False)
    rewound.truncate(1)
    rewound.push(position, second)

    expected = straight.open(HostLogits(np.where(row == row.max(), -np.inf, row)))
    straight.push(expected, second)
    assert dense(position.scores.candidates) == pytest.approx(dense(expected.scores.candidates))
    ours, theirs = (dense(each.open(HostLogits(random_row(3))).scores.candidates) for each in (rewound, straight))
    assert ours == pytest.approx(theirs)
