"""Several translations of a line, and the choice among them."""

import pytest
import sacrebleu

from exl_antislop import AntislopError
from exl_antislop.client import Client
from exl_antislop.translate.validation.meaning import Candidate, agreements, choose, is_doubtful
from tests.scripted import Wants, backend_of
from tests.server.harness import Server
from tests.translate.test_command import JA_EN, write
from tests.translate.test_translator import BOX, translate

# The likeliest answer stands alone, and the others, which are nearly as likely, agree.
GUESSES = (" Dog·\n", *(f" A black cat{end}·\n" for end in ("", ".", "!", "...", "!!", "?")))


def guessing():
    return Wants(*GUESSES, gap=0.01)


def test_agreement_is_the_mean_chrf():
    texts = ["the wings are made of wax", "its wings were waxed", "no", "made of wax, the wings", "no"]
    expected = [sum(sacrebleu.sentence_chrf(text, [other]).score for other in texts) / 500 for text in texts]
    assert agreements(texts) == pytest.approx(expected)


def test_of_two_that_agree_alike_the_likelier_is_chosen():
    assert choose([Candidate("Go home", [-2.0, -1.0]), Candidate("go home", [-0.5, -1.0])]).text == "go home"


@pytest.mark.parametrize(
    ("slots", "flags", "start"),
    [(4, [], "A black cat"), (1, [], "Dog"), (4, ["--candidates", "1"], "Dog"), (1, ["--candidates", "8"], "A black")],
)
def test_the_consensus_is_the_default_where_requests_are_batched(command, make_engine, slots, flags, start):
    write("a.txt", "黒猫")
    with Server(make_engine(guessing(), slots=slots)) as server:
        first, second = (command("translate", "a.txt", "--text", *JA_EN, "--server", server.ws, *flags) for _ in "12")
    assert first.out.startswith(start) and first.out == second.out


def test_the_prompt_is_evaluated_once_and_a_server_chooses_as_the_engine_does(make_engine):
    alone, local, served = (make_engine(guessing(), slots=4) for _ in range(3))
    translate(alone, ["黒猫"])
    results = translate(local, ["黒猫"], candidates=8)
    with Server(served) as server, Client(server.ws) as client:
        assert list(client.translate([{"text": "黒猫", "polygon": BOX}], "ja", "en", candidates=8)) == results
    assert results[0].translation.startswith("A black cat")
    for engine in (local, served):  # a sample takes the prompt's last token, and two of its own
        assert backend_of(engine).evaluated_tokens <= backend_of(alone).evaluated_tokens + 7 * 3


def test_a_candidate_that_fails_a_check_is_not_chosen(make_engine):
    engine = make_engine(Wants(*GUESSES[1:3], " Kuro·\n", gap=0.01), slots=4)
    (result,) = translate(engine, ["黒猫"], candidates=16, glossary={"黒猫": "Kuro"})
    assert (result.translation, result.status) == ("Kuro", "ok")


def test_the_samples_count_towards_doubt():
    sure, unsure = [-0.2] * 12, [-1.0] * 12  # eight of their tokens: -1.6 and -8
    assert not is_doubtful(sure, [sure] * 7) and is_doubtful(sure, [unsure] * 7)
    assert is_doubtful(unsure) and not is_doubtful(unsure, [sure] * 7)


@pytest.mark.parametrize("count", [0, 33, 2.5, True, "many"])
def test_a_count_out_of_range_is_refused(make_engine, count):
    with pytest.raises(AntislopError, match=r"candidates.*from 1 to 32"):
        translate(make_engine(guessing()), ["黒猫"], candidates=count)
