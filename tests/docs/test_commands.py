"""Runs each page's fenced commands and programs, in order, as a reader would in a fresh clone.

They run in this process. A model is found as usual, with a tiny one for whatever Hugging Face would send, and its
replies are scripted. A server takes free loopback ports, which stand in for those that the page names.
"""

import json
import re
import shlex
import shutil
import subprocess
import zlib
from contextlib import ExitStack
from pathlib import Path
from string import Template

import pytest
from websockets.sync.client import connect

from exl_antislop.backends.registry import load_backend
from exl_antislop.models.resolve import find_model
from tests.docs.pages import PAGES, ROOT, Block
from tests.docs.sample_files import sample_files
from tests.scripted import Answers, ScriptedBackend
from tests.server.harness import RunningService, exchange, without_giving_back_memory

# The commands that are not run here, as regexes, and why.
NOT_RUN = {
    r"pip install |python3 -m venv |git clone |apt install ": "it downloads and installs; .ci/packaging covers ours",
    r"^make (demo|test|lint)\b": "it installs first; test_the_demo runs the demo, and .ci/run the other two",
    r"^make gpu-check": "it needs a GPU; tests/runtime/test_gpu_check.py covers what it can",
    r"^make bench|python -m benchmarks": "it times real models for minutes",
    r"^nginx ": "tests/server/test_nginx.py runs it, on free ports",
    r" --ray ": "a worker's process would not have the scripted model; tests/batch runs Ray",
    r" --public ": "it reads a clone of another project; tests/slop runs it on a made-up one",
}
SHELL_TOOLS = ("cat", "cp", "curl", "echo", "mkdir", "printf")
# The models that a reader is supposed to have. The hub id is a folder too, so that transformers finds it.
MODEL_FOLDERS = ("FOLDER_OR_ID", "MODEL", "models/Mistral-Nemo-exl2", "HuggingFaceTB/SmolLM2-135M-Instruct")
REPLIES = (
    "The lantern glimmered.",
    "My cat is a tapestry.",
    "Who is there?",
    "We sail at dawn.",
    "It has been raining.",
)

_LOCAL_ADDRESS = re.compile(r"(ws|http)://127\.0\.0\.1:\d+")
_ADVICE = """Correct the page. If the page is right, then in tests/docs:
- a file that the reader is supposed to have goes into SAMPLE_FILES, in sample_files.py
- a model that the reader is supposed to have goes into MODEL_FOLDERS, in test_commands.py
- a command that cannot run in a test goes into NOT_RUN, in test_commands.py, with the reason
- a fragment or a sample of output is fenced as ```text"""


def commands_in(script):
    lines = (line.strip() for line in script.replace("\\\n", " ").splitlines())
    return [line for line in lines if shlex.split(line, comments=True)]


class Session:
    """One reader's shell, Python interpreter and server."""

    def __init__(self, command):
        self.command = command
        self.variables, self.python_names = {}, {}
        self.server, self.stack = None, ExitStack()

    def run(self, block):
        runners = {"sh": self._shell, "python": self._python, "yaml": self._config, "text": self._frames}
        if block.language in runners:
            with sample_files(block.text):
                runners[block.language](block.text.replace("~/", "./"))
        else:
            assert block.language in ("json", ""), "fence it as sh, python, yaml, json or text"
            assert not re.search(r"(?m)^(exl-antislop|import|from) ", block.text), "fence it as sh or python"

    def serve(self, service, first_model):
        """In place of the server's own `run`, which would not return."""
        self.stack.close()
        self.stack.callback(service.models.close)
        if first_model:
            service.load_first(first_model)
        self.server = self.stack.enter_context(RunningService(service))

    def _with_our_ports(self, text):
        if _LOCAL_ADDRESS.search(text) and not self.server:
            self._product(["serve"])
        elsewhere = re.findall(r"\b(?:ws|http)s?://\S+", _LOCAL_ADDRESS.sub("", text))
        assert not elsewhere, "a test reaches only 127.0.0.1"
        return _LOCAL_ADDRESS.sub(lambda address: getattr(self.server, address[1]), text)

    def _shell(self, script):
        for line in commands_in(script):
            if any(re.search(pattern, line) for pattern in NOT_RUN):
                continue
            line = Template(self._with_our_ports(line)).safe_substitute(self.variables)
            program, *arguments = shlex.split(line, comments=True)
            if program == "exl-antislop":
                self._product([argument for argument in arguments if argument != "&"])
            elif "=" in program and not arguments:
                self.variables.update([program.split("=", 1)])
            else:
                assert program in SHELL_TOOLS, f"{program} is not among SHELL_TOOLS"
                if program == "curl":
                    line = line.replace("curl", "curl --fail-with-body --noproxy '*'", 1)
                result = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
                assert result.returncode == 0 and '"error"' not in result.stdout, f"{line}\n{result}"

    def _product(self, arguments):
        result = self.command(*("127.0.0.1" if argument == "0.0.0.0" else argument for argument in arguments))
        assert result.code == 0, f"exl-antislop {shlex.join(arguments)}\n{result.err}"
        if "-o" in arguments:
            assert Path(arguments[arguments.index("-o") + 1]).exists()

    def _python(self, program):
        exec(self._with_our_ports(program), self.python_names)

    def _config(self, text):
        Path("config.yaml").write_text(text, "utf-8")
        self._product(["serve", "--config", "config.yaml"])

    def _frames(self, transcript):
        """A websocket request is shown after an arrow."""
        for request in re.findall(r"(?ms)^→ (.*?)(?=^[←→]|\Z)", transcript):
            with connect(self._with_our_ports("ws://127.0.0.1:8080")) as socket:
                last = exchange(socket, json.loads(request))[-1]
            assert last["event"] == "done", last


@pytest.fixture
def session(command, small_folder, monkeypatch):
    policy = Answers(lambda prompt: REPLIES[zlib.crc32(prompt.encode()) % len(REPLIES)])

    def load(model, backend, options):
        if backend:
            return load_backend(model or small_folder, backend, options)
        find_model(model or small_folder, options)
        return ScriptedBackend(policy, max_seq_len=8192, chunk_size=8192, slots=options.active_slots)

    session = Session(command)
    monkeypatch.setattr("exl_antislop.engine.engine.load_backend", load)
    monkeypatch.setattr(
        "exl_antislop.engine.engine.load_draft_backend", lambda model, options: load(model, None, options)
    )
    monkeypatch.setattr("exl_antislop_server.run.run", session.serve)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: small_folder)
    shutil.copytree(ROOT / "examples", "examples")
    for name in MODEL_FOLDERS:
        shutil.copytree(small_folder, name)
    with without_giving_back_memory(), session.stack:
        yield session


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_a_pages_commands_and_programs_run(page, session):
    for block in page.blocks:
        try:
            session.run(block)
        except (Exception, SystemExit) as error:  # argparse exits
            raise AssertionError(f"The block at {page}:{block.line} failed: {error}\n{_ADVICE}") from error


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "exl-antislop generate x --model ./missing", "does not exist"),
        ("sh", "exl-antislop translate missing.cbz --from ja --to en", "missing.cbz"),
        ("sh", "curl http://127.0.0.1:8000/v1/missing", "returncode=22"),
        ("bash", "exl-antislop doctor", "fence it as"),
        ("yaml", "max_seq_length: 5", "max_seq_length"),
        ("text", '→ {"action": "generate", "request_id": 1, "prompt": "x", "top_p": 7}', "top_p"),
    ],
)
def test_a_wrong_block_is_noticed(session, language, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        session.run(Block(language, text, 1))
