"""Every command and flag. test_http.py has those of `serve`, and test_stored.py those that resume work."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tests.release.cases import PROMPT

SEEDED = ("--max-tokens", 24, "--seed", 7)
NO_BOS = ("--set", "add_bos_token=false")  # the release gave a chat none unless its template wrote one
GENERATE = {
    "--chat": NO_BOS,
    "--system": ("a bird", *NO_BOS),
    "--max-tokens": (3,),
    "--seed": (8,),
    "--temperature": (0.5,),
    "--top-k": (3,),
    "--top-p": (0.6,),
    "--min-p": (0.3,),
    "--repetition-penalty": (1.5,),
    "--stop": ("bird", "--stop", "moon"),
    "--set": ("xtc_probability=0.7", "--set", "stop=night"),
    "--slop": ("lists/pairs.json",),
    "--slop_adjustments_file": ("lists/pairs.json",),
    "--adjustment-strength": (1, "--slop", "lists/pairs.json"),
    "--match": ("substring", "--slop", "lists/pairs.json"),
    "--ban": ("moon", "--ban", "TO"),
    "--regex": ("c.t", "--regex", "m..n"),
    "--regex-file": ("lists/regexes.txt",),
    "--show-rewinds": ("--ban", "ran sang"),
    "--max-seq-len": (10,),
    "--chat-template": ("chat.jinja", "--chat", *NO_BOS),
}
TRANSLATE = ("--from", "ja", "--to", "en", "--template", "template.txt", "--examples", "examples.csv")


@pytest.fixture
def model(tiny):
    threads = torch.get_num_threads()
    yield ("--model", tiny, "--device", "cpu")
    torch.set_num_threads(threads)


@pytest.mark.parametrize("flag", GENERATE)
def test_generate_flag(flag, run, model, as_released):
    text = run("generate", PROMPT, *model, *SEEDED, flag, *GENERATE[flag]).out
    assert text != run("generate", PROMPT, *model, *SEEDED).out
    as_released(text)


def test_generate(run, model, server, as_released):
    loading = ("--backend", "transformers", "--slots", 2, "--chunk-size", 16, "--prefix-cache", 8, "--draft", 4)
    as_released(run("generate", PROMPT, *model, *SEEDED).out)
    as_released(run("generate", *model, *SEEDED, *loading, "--dtype", "float32", "--threads", 1, stdin=PROMPT).out)
    as_released(run("generate", PROMPT, "--server", server.ws, *SEEDED).out)
    greedy = ("generate", PROMPT, *model, "--temperature", 0, "--max-tokens", 24)
    assert "tapestry" in run(*greedy).out and "tapestry" not in run(*greedy, "--slop", "builtin").out


@pytest.mark.parametrize(
    "flags",
    ["--cache-mode q4", "--gpu-split 6,8", "--reserve-vram 96", "--gpu-layers 4", "--revision main", "--gpu 0"],
)
def test_model_flag_that_is_known_but_does_not_apply(flags, run, model):
    refusal = run("generate", PROMPT, *model, "--backend", "transformers", *flags.split(), code=1).err
    assert flags.split()[0] in refusal


@pytest.mark.parametrize("flag", ["--load-in-4bit", "--load-in-8bit", "--load_in_4bit", "--load_in_8bit"])
def test_bitsandbytes_flag_is_known(flag, run, tiny):
    refusal = run("generate", PROMPT, "--model", tiny, "--backend", "exllamav2", flag, code=1).err
    assert flag.replace("_", "-") in refusal


@pytest.mark.parametrize("flags", ["--workers 2", "--worker-gpus 0.5"])
def test_ray_flag_is_known(flags, run, model):
    refusal = run("batch", "prompts.jsonl", "--output", "new.jsonl", *model, *flags.split(), code=1).err
    assert "--ray" in refusal
    assert "absent.jsonl" in run("batch", "absent.jsonl", "-o", "new.jsonl", *model, "--ray", "local", code=1).err


def test_batch(run, model, as_released):
    run(
        "batch",
        "prompts.jsonl",
        "--output",
        "new.jsonl",
        *model,
        "--chat",
        "--slots",
        2,
        *SEEDED,
        "--ban",
        "to",
        *NO_BOS,
    )
    rows = [json.loads(line) for line in Path("new.jsonl").read_text("utf-8").splitlines()]
    assert rows[2]["error"].pop("message")
    as_released(rows)


def test_translate(run, model, server, as_released):
    page = ("translate", "pages/p1.txt", *TRANSLATE, "--ban", "quiet")
    as_released(json.loads(run(*page, *model).out), "json")
    as_released(json.loads(run(*page, "--server", server.ws, "--format", "json", "--unit", "line").out), "json")
    as_released(run(*page, *model, "--format", "text").out, "text")
    run(*page, *model, "--unit", "block", "--glossary", "glossary.txt", "--output", "block.json", "--overlay")
    as_released(json.loads(Path("block.json").read_text("utf-8")), "block")
    assert Path("block.html").is_file()
    run(*page, *model, "--overlay", "look.html", "--image", "dot.png")
    assert "data:image/png;base64," in Path("look.html").read_text("utf-8")


def test_slop_score(run):
    table = run("slop", "score", "finished.jsonl", "story.txt", "--top", 1, "--chart", "chart.svg").out
    assert "story.txt" in table and "tapestries" in table  # the starter list has that form
    chart = ElementTree.parse("chart.svg").getroot()
    assert chart.tag.endswith("svg") and "story.txt" in "".join(chart.itertext())


def test_slop_build(run, as_released):
    as_released(json.loads(run("slop", "build", "finished.jsonl", "--language", "en", "--size", 5).out), "wordfreq")
    flags = ("--human", "story.txt", "--prompts", "words.txt", "--min-documents", 2, "--output", "mine.json")
    run("slop", "build", "finished.jsonl", *flags)
    as_released(json.loads(Path("mine.json").read_text("utf-8")), "human")


def test_doctor_and_version(run):
    assert torch.__version__ in run("doctor").out
    assert run("--version").out.startswith("exl-antislop ")
