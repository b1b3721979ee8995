import io
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from rich.console import Console

from exl_antislop import Held, Released, Rewound
from exl_antislop.cli.generate import _show_live
from exl_antislop.client import Client
from tests.scripted import Wants
from tests.server.harness import Server

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICY = Wants("It was· a· tapestry·.", "It was· a· rug·.· END")


def test_help_answers_without_torch():
    script = "import sys; from exl_antislop.cli import main\n"
    script += "try: main(['serve', '--help'])\nfinally: print('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--cache-mode" in output and output.endswith("False\n")


def test_a_pipe_gets_released_text_only(command):
    Path("list.txt").write_text("tapestry")
    arguments = ("generate", "> ", "--slop", "list.txt", "--stop", " end", "--set", "stop_case_sensitive=false")
    assert command(*arguments, policy=POLICY).out == "It was a rug."
    assert command(*arguments, "--show-rewinds", policy=POLICY).out == "It was a[- tapestry.-] rug."


def test_a_split_thought_stays_out_of_the_pipe(command):
    result = command("generate", "> ", "--set", "split_reasoning=true", policy=Wants("<think>·Hm.·</think>·Four."))
    assert result.out == "Four." and "Hm." in result.err


def test_the_flags_for_stems_allowed_phrases_and_regex_flags(command):
    Path("stems.txt").write_text("tapestr\nmischie\n")
    hinted = command("generate", "> ", "--slop", "stems.txt", policy=POLICY)
    assert hinted.out == "It was a tapestry." and "--match prefix" in hinted.err
    prefix = ("generate", "> ", "--slop", "stems.txt", "--match", "prefix")
    assert command(*prefix, policy=POLICY).out == "It was a rug. END"
    assert command(*prefix, "--allow", "a tapestry", policy=POLICY).out == "It was a tapestry."
    assert command("generate", "> ", "--regex", "TAP", "--regex-flags", "i", policy=POLICY).out == "It was a rug. END"


def test_a_list_from_a_flag_spares_the_prompts_names(command):
    policy = Wants("I am· Seraphina", "I am· Lyraea")
    Path("list.txt").write_text("Seraphina")
    arguments = ("generate", "You are Seraphina.", "--slop", "list.txt")
    assert command(*arguments, policy=policy).out == "I am Seraphina"
    assert command(*arguments, "--slop-exempt", "code, reasoning", policy=policy).out == "I am Lyraea"
    assert command(*arguments, "--slop-exempt", "none", policy=policy).out == "I am Lyraea"
    assert command(*arguments, "--ban", "seraphina", policy=policy).out == "I am Lyraea"
    assert "slop_exempt must hold" in command(*arguments, "--slop-exempt", "nouns").err


def test_a_terminal_shows_held_text_dim_and_rewound_text_struck():
    console = Console(
        file=io.StringIO(), force_terminal=True, color_system="standard", width=60, _environ={"TERM": "xterm"}
    )
    _show_live(
        [Released("One\nIt was"), Held(" a tap"), Rewound(" a tapestry", "tapestry"), Released(" \x1b]0;x")], console
    )
    shown = console.file.getvalue()
    assert "It was\x1b[2m a tap\x1b[0m" in shown and "It was\x1b[9;31m a tapestry\x1b[0m ]0;x" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "x", "--model", "./missing"], "the model './missing' does not exist"),
        (["generate", "x", "--slop", "broken.json"], "broken.json: not valid JSON"),
        (["generate", "x", "--regex", "("], "the regex '(' is not valid"),
        (["generate", "x", "--top-p", "7"], "top_p must be between 0 and 1, got 7"),
        (["serve", "--slop_adjustments_file", "missing.json"], "missing.json: No such file"),
        (["serve", "--api-key", ""], "the API key must be"),
        (["serve", "--gpu", "0", "--device", "cpu"], "give --gpu or --device"),
        (["batch", "broken.json", "-o", "out", "--workers", "2"], "only with --ray"),
    ],
)
def test_a_mistake_gets_one_line_before_any_model_loads(command, arguments, message):
    Path("broken.json").write_text("[oops")
    result = command(*arguments)
    assert (result.code, result.err.count("\n")) == (1, 1) and message in result.err


def test_a_port_in_use(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("serve", "--ws-port", "0", "--port", taken.getsockname()[1])
    assert result.code == 1 and "Address already in use. Change --port" in result.err


def test_doctor_reports_each_part(command):
    subjects = [line.split()[0] for line in command("doctor").out.splitlines()]
    assert {"torch", "ExLlamaV2", "flash-attn", "transformers", "llama_cpp"} <= set(subjects)


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "length")])
def test_signals_end_the_server_cleanly(small_folder, monkeypatch, number, reason):
    monkeypatch.setenv("EXL_ANTISLOP_API_KEY", "secret")
    arguments = [
        sys.executable,
        "-m",
        "exl_antislop",
        "serve",
        "--model",
        small_folder,
        "--ws-port",
        "0",
        "--port",
        "0",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            *_, ws, http = server.stdout.readline().split()
            assert httpx.get(f"{http}/v1/models").status_code == 401
            with Client(ws, api_key="secret") as client:
                events = client.stream("Once", max_tokens=1000, ignore_eos=True)
                next(events)
                server.send_signal(number)
                assert list(events)[-1].finish_reason == reason
            assert server.wait(30) == 0 and "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def example(name, argument):
    result = subprocess.run([sys.executable, EXAMPLES / name, argument], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_client_examples(real_engine):
    with Server(real_engine) as server:
        streamed = example("stream_client.py", server.ws).strip()
        assert streamed and "thank you" not in streamed.lower() and "French:" not in streamed
        assert "The capital of France is Paris\n" in example("async_client.py", server.ws)


def test_the_local_examples(small_folder):
    assert example("local_engine.py", small_folder).endswith(" rewinds)\n")
    polygons = (EXAMPLES / "page.txt").read_text("utf-8").splitlines()[1::2]
    assert example("per_polygon.py", small_folder).splitlines()[1::2] == polygons


def test_the_demo(model_folder):
    output = example("demo.py", model_folder)
    assert "[-" in output and output.count('"polygon"') == 5
