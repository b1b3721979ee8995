"""Holds a chat through a real front end, in Chromium, and saves screenshots and its completion requests.

    python -m tests.live.front_ends open-webui PATH/TO/bin/open-webui OUTPUT_FOLDER
    python -m tests.live.front_ends kobold-lite PATH/TO/lite/index.html OUTPUT_FOLDER
    python -m tests.live.front_ends sillytavern-kobold PATH/TO/node_modules/.bin/sillytavern OUTPUT_FOLDER [SERVER_URL]
    python -m tests.live.front_ends sillytavern PATH/TO/node_modules/.bin/sillytavern OUTPUT_FOLDER

The model is scripted: it thinks, and then wants a phrase that the server bans. The front end keeps its defaults, but
for the server's address and for what would reach any other host. With SERVER_URL, that server's model is used instead.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import httpx
from playwright.sync_api import expect

from exl_antislop_server.http.completions import routes as completions
from tests.browser import open_page
from tests.families import backend_that_says
from tests.scripted import engine_on, wait_until
from tests.server.harness import Server

THOUGHT = "They ask about the town. I could call it a tapestry."
BANNED, ANSWER = "The town is a tapestry of lanes.", "The town is a maze of lanes."
CLOCK_CALL = '<tool_call>{"name": "get_current_timestamp", "arguments": {}}</tool_call>'
AFTER_THE_CALL = "I have looked at the clock."


def replies(prompt):
    if prompt.endswith("What time is it?\nassistant:"):
        return [CLOCK_CALL]
    if re.search(r"\ntool: .*current_timestamp.*\nassistant:\Z", prompt):
        return [AFTER_THE_CALL]
    if not prompt.endswith("\nassistant:"):  # the front end wrote the prompt itself
        return [BANNED, ANSWER]
    return [f"<think>\n{THOUGHT}\n</think>\n\n{answer}" for answer in (BANNED, ANSWER)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, port, home, log, **variables):
    """Start a front end, and yield its address once it answers."""
    url = f"http://127.0.0.1:{port}"
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}

    def answers():
        assert process.poll() is None, f"it has ended; see {log}"
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return False

    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output)
    try:
        wait_until(answers, seconds=600)
        yield url
    finally:
        process.terminate()
        process.wait()


@contextmanager
def browsing(url, output):
    """A page that can reach only the front end. A failure leaves a screenshot."""
    pages = open_page()
    page = next(pages)
    page.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    page.route(lambda address: not address.startswith(url) or "/api/horde" in address, lambda route: route.abort())
    try:
        page.goto(url)
        yield page
    except Exception:
        page.screenshot(path=output / "failure.png")
        raise
    finally:
        pages.close()


def check_the_fold(page, fold, output):
    """The answer goes round the ban. The thought, which the ban spares, shows only when it is unfolded."""
    expect(page.get_by_text(ANSWER).last).to_be_visible()
    expect(page.get_by_text(BANNED)).to_have_count(0)
    expect(page.get_by_text(THOUGHT).last).to_be_hidden()
    page.screenshot(path=output / "folded.png")
    fold.click()
    expect(page.get_by_text(THOUGHT).last).to_be_visible()
    page.screenshot(path=output / "unfolded.png")


def open_webui(program, api, home, output):
    port = free_port()
    variables = {
        "DATA_DIR": str(home),
        "OPENAI_API_BASE_URL": api,
        "WEBUI_AUTH": "false",
        "OFFLINE_MODE": "true",
        "ENABLE_OLLAMA_API": "false",
        "ANONYMIZED_TELEMETRY": "false",
        "RAG_EMBEDDING_ENGINE": "openai",  # or else it loads a model for documents
        "RAG_OPENAI_API_BASE_URL": api,
    }
    command = [program, "serve", "--host", "127.0.0.1", "--port", str(port)]
    with running(command, port, home, output / "log.txt", **variables) as url, browsing(url, output) as page:

        def say(text):
            page.locator("#chat-input").fill(text)
            page.locator("#send-message-button").click()

        page.get_by_role("button", name=re.compile("Let's Go")).click()
        say("Tell me about the town.")
        check_the_fold(page, page.get_by_text(re.compile("^Thought")).first, output)
        say("What time is it?")
        expect(page.get_by_text(AFTER_THE_CALL).last).to_be_visible()
        page.screenshot(path=output / "second-turn.png")


SILLYTAVERN_FOLDER = Path(".local/share/SillyTavern")  # in its home, on Linux. npm's command takes no other


@contextmanager
def sillytavern_page(program, port, home, output):
    """Start SillyTavern with nothing on that would reach another host, and open it."""
    offline = {
        "extensions": {"autoUpdate": False, "models": {"autoDownload": False}},
        "enableDownloadableTokenizers": False,
        "whitelistDockerHosts": False,
    }
    (home / SILLYTAVERN_FOLDER).mkdir(parents=True, exist_ok=True)
    (home / SILLYTAVERN_FOLDER / "config.yaml").write_text(json.dumps(offline))
    command = [program, "--port", str(port), "--browserLaunchEnabled", "false"]
    with running(command, port, home, output / "log.txt") as url, browsing(url, output) as page:
        yield page


def sillytavern(program, api, home, output):
    with sillytavern_page(program, free_port(), home, output) as page:

        def say(text):
            page.locator("#send_textarea").fill(text)
            page.locator("#send_but").click()

        page.locator("dialog[open] .popup-button-ok").click()
        page.locator("#API-status-top").click()
        page.locator("#main_api").select_option("openai")
        page.locator("#chat_completion_source").select_option("custom")
        page.locator("#custom_api_url_text").fill(api)
        page.locator("#custom_model_id").fill("scripted-model")
        page.locator("#api_button_openai").click()
        page.locator("#API-status-top").click()
        page.locator("#rightNavDrawerIcon").click()
        page.locator(".character_select", has_text="Seraphina").click()
        expect(page.locator("#chat .mes").first).to_contain_text("Seraphina")
        page.locator("#rightNavDrawerIcon").click()
        say("Tell me about the town.")
        check_the_fold(page, page.locator("#chat .mes_reasoning_header").last, output)
        say("And the next one?")
        expect(page.locator("#chat").get_by_text(ANSWER)).to_have_count(2)
        page.screenshot(path=output / "second-turn.png")


def sillytavern_as_kobold(program, api, home, output):
    """One turn in each of its two Kobold modes: Text Completion's KoboldCpp, and KoboldAI Classic."""
    server = api.removesuffix("/v1")
    with sillytavern_page(program, free_port(), home, output) as page:
        page.set_default_timeout(300_000)
        expect.set_options(timeout=300_000)

        def say(text, name):
            expect(page.locator("#send_but")).to_be_visible()
            page.locator("#API-status-top").click()
            page.locator("#send_textarea").fill(text)
            page.locator("#send_but").click()
            reply = page.locator(f'#chat .mes[is_user="true"]:has-text("{text}") + .mes .mes_text')
            expect(reply).to_contain_text(re.compile(r"\w+ \w+ \w+"))
            expect(page.locator("#mes_stop")).to_be_hidden()
            page.screenshot(path=output / f"{name}.png")
            print(f"{name}: {reply.inner_text()!r}")

        page.locator("dialog[open] .popup-button-ok").click()
        page.locator("#API-status-top").click()
        page.locator("#main_api").select_option("textgenerationwebui")
        page.locator("#textgen_type").select_option("koboldcpp", force=True)
        page.locator("#koboldcpp_api_url_text").fill(server)
        page.locator("#api_button_textgenerationwebui").click()
        say("Tell me about your town, in one sentence.", "koboldcpp")
        page.locator("#API-status-top").click()
        page.locator("#main_api").select_option("kobold")
        page.locator("#api_url_text").fill(f"{server}/api")
        page.locator("#api_button").dispatch_event("click")  # the list of earlier addresses covers it
        say("And the next one?", "classic")


def kobold_lite(file, api, home, output):
    """The page is one file. It is given the server's own origin, and so connects by itself as it does to KoboldCpp."""
    server = api.removesuffix("/v1")
    with browsing(server, output) as page:
        address = f"{server}/lite?local=1&port={server.rpartition(':')[2]}&host=127.0.0.1"
        page.route(address, lambda route: route.fulfill(path=file, content_type="text/html"))
        page.goto(address)
        expect(page.locator("#connectstatus")).to_contain_text("KoboldCpp")
        page.evaluate("hide_popups()")
        page.locator("#input_text").fill("Tell me about the town.")
        page.locator("#btnsend").click()
        expect(page.locator("#gametext")).to_contain_text(ANSWER)
        page.screenshot(path=output / "story.png")


FRONT_ENDS = {
    "open-webui": open_webui,
    "sillytavern": sillytavern,
    "sillytavern-kobold": sillytavern_as_kobold,
    "kobold-lite": kobold_lite,
}


def main(name, program, folder, server_url=None):
    chat = FRONT_ENDS[name]
    output = Path(folder).resolve()
    output.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as home,
        engine_on(backend_that_says(replies, max_seq_len=65536, slots=2)) as engine,
        Server(engine, defaults={"slop_phrases": ["tapestry"]}) as server,
        patch.object(completions, "parse_completion_request", wraps=completions.parse_completion_request) as parse,
    ):
        try:
            chat(os.path.abspath(program), f"{server_url or server.http}/v1", Path(home), output)
        finally:
            (output / "requests.json").write_text(json.dumps([call.args[0] for call in parse.call_args_list], indent=1))
    print(f"{name} held the chat. The screenshots and its requests are in {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
