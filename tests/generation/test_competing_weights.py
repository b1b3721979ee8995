"""Draws against probabilities that are worked out in closed form.

Chance is not sampled: each run is repeated for every outcome of each random choice, and weighed by its probability.
"""

import math
from collections import Counter

import pytest

from exl_antislop import limits
from exl_antislop.sampling.sampler import Sampler
from tests.generation.test_promises import drive
from tests.scripted import EOS, Policy


class Chooses(Policy):
    """Picks one of the words with its probability, and then writes `tail`."""

    def __init__(self, probabilities, tail=()):
        self.words = [word.encode() for word in dict.fromkeys([*probabilities, *tail])]
        self.probabilities, self.tail = probabilities, tail

    def scores(self, tokens):
        said = self.split(tokens)[1]
        if not said:
            return {self.id(word): math.log(probability) for word, probability in self.probabilities.items()}
        return {self.id(self.tail[len(said) - 1]) if len(said) <= len(self.tail) else EOS: 0.0}


class Branching:
    """Stands in for chance. It takes the outcomes in `script`, then always the first, and notes the others."""

    def __init__(self, script):
        self.script, self.taken, self.others, self.probability = script, [], [], 1.0

    def choose(self, weights):
        weights = {outcome: weight for outcome, weight in weights.items() if weight > 0}
        if len(self.taken) < len(self.script):
            outcome = self.script[len(self.taken)]
        else:
            outcome, *others = weights
            self.others += [[*self.taken, other] for other in others]
        self.taken.append(outcome)
        self.probability *= weights[outcome] / sum(weights.values())
        return outcome

    def __ge__(self, chance_to_stay):
        return self.choose({False: min(chance_to_stay, 1), True: 1 - chance_to_stay})

    def draw(self, position, without):
        weights = dict(zip(*(each.tolist() for each in position.scores.candidates), strict=True))
        weights.pop(without, None)
        return self.choose(weights) if weights else None


def exact_distribution(monkeypatch, policy, settings):
    texts, scripts = Counter(), [[]]
    monkeypatch.setattr(Sampler, "chance", lambda *_: chance)
    monkeypatch.setattr(Sampler, "draw", lambda _, position, attempt, without: chance.draw(position, without))
    while scripts:
        chance = Branching(scripts.pop())
        *_, (generation, _, _) = drive(policy, {"adjustment_strength": 1, **settings})
        texts[generation.done(0).text] += chance.probability
        scripts += chance.others
    return texts


PROBABILITIES = {"a": 0.4, "b": 0.25, "c": 0.2, "d": 0.1, "e": 0.05}


def normalised(weights):
    return {text: weight / sum(weights.values()) for text, weight in weights.items() if weight}


@pytest.mark.parametrize("temperature", [1, 0.6])
@pytest.mark.parametrize(
    "weights",
    [
        {"a": 0.2},
        {"a": 0.2, "b": 0},
        {"a": 0.2, "b": 0.5},
        {"a": 0.3, "b": 0, "c": 0.6},
        {"a": 0.1, "b": 0.7, "c": 0, "d": 0.4},
        {"a": 0.1, "b": 0.7, "c": 0.2, "d": 0.4},
    ],
)
def test_competing_bans_are_as_if_all_had_been_there_from_the_start(monkeypatch, weights, temperature):
    expected = {word: (p * weights.get(word, 1)) ** (1 / temperature) for word, p in PROBABILITIES.items()}
    texts = exact_distribution(
        monkeypatch, Chooses(PROBABILITIES), {"slop_phrases": weights, "temperature": temperature}
    )
    assert texts == pytest.approx(normalised(expected), abs=1e-6)


def test_greedy_lowers_a_token_only_once(monkeypatch):
    settings = {"slop_phrases": {"a": 0.6, "b": 0}, "temperature": 0}  # a falls to 0.24, which is below b alone
    assert exact_distribution(monkeypatch, Chooses(PROBABILITIES), settings) == {"a": 1}


def test_several_bans_on_one_token_multiply(monkeypatch):
    weights = {"a": 0.5, "a x": 0.3, "b x": 0, "c": 0.4}
    expected = {"a x": 0.4 * 0.15, "c x": 0.2 * 0.4, "d x": 0.1, "e x": 0.05}
    texts = exact_distribution(monkeypatch, Chooses(PROBABILITIES, [" x"]), {"slop_phrases": weights})
    assert texts == pytest.approx(normalised(expected), abs=1e-6)


class AfterAnOpening(Chooses):
    def scores(self, tokens):
        return super().scores(tokens[:3] + tokens[4:]) if len(tokens) > 3 else {self.id(" "): 0.0}


def test_it_holds_where_the_logits_were_dropped(monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    settings = {"slop_phrases": {"a x": 0.2, "b x": 0, "c x": 0.5}, "regex_bans": " .*z", "temperature": 0.5}
    expected = {" a x": 0.08**2, " c x": 0.1**2, " d x": 0.1**2, " e x": 0.05**2}
    texts = exact_distribution(monkeypatch, AfterAnOpening(PROBABILITIES, [" ", "x"]), settings)
    assert texts == pytest.approx(normalised(expected), abs=1e-6)


def test_seeded_draws_follow_those_probabilities():
    policy = Chooses({"a": 0.6, "b": 0.3, "c": 0.1})
    settings = {"slop_phrases": {"a": 0.2, "b": 0}, "adjustment_strength": 1}
    texts = Counter(list(drive(policy, settings | {"seed": seed}))[-1][0].done(0).text for seed in range(1500))
    assert texts["a"] / 1500 == pytest.approx(0.12 / 0.22, abs=0.04) and not texts["b"]


@pytest.mark.parametrize(("weight", "text"), [(0.9, " a x"), (0.1, " b x")])
def test_greedy_takes_the_new_best_token_where_the_logits_were_dropped(monkeypatch, weight, text):
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    settings = {"slop_phrases": {"a x": weight}, "regex_bans": " .*z", "temperature": 0}
    assert exact_distribution(monkeypatch, AfterAnOpening(PROBABILITIES, [" ", "x"]), settings) == {text: 1}
