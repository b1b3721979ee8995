"""The real SillyTavern, with TabbyAPI's loader extension, lists, loads and unloads models in Chromium.

    python -m tests.live.model_loader PATH/TO/node_modules/.bin/sillytavern PATH/TO/ST-tabbyAPI-loader OUTPUT_FOLDER

The server is `exl-antislop serve` on a folder of two tiny models and a broken one. At the end SillyTavern chats in its
TabbyAPI mode, and shows the token probabilities, streamed and not.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import httpx
from playwright.sync_api import expect

from benchmarks.common import server_process
from tests.live.front_ends import SILLYTAVERN_FOLDER, free_port, sillytavern_page
from tests.release.tiny_model import write_model

ADMIN_KEY = "live-check"


def write_models(folder):
    folder.mkdir()
    for name in ("first", "second", "broken"):
        write_model(folder / name)
    (folder / "broken" / "model.safetensors").write_bytes(b"cut short")
    return folder


def connect(page, api):
    page.locator("dialog[open] .popup-button-ok").click()
    page.locator("#API-status-top").click()
    page.locator("#main_api").select_option("textgenerationwebui")
    page.locator("#textgen_type").select_option("tabby")
    page.locator("#tabby_api_url_text").fill(api)
    page.locator("#api_button_textgenerationwebui").click()
    expect(page.locator("#textgenerationwebui_api .online_status_text")).to_have_text("first")
    page.locator("#API-status-top").click()


def switch_models(page, api, output):
    def current_model():
        return httpx.get(f"{api}/v1/model", trust_env=False).json().get("id")

    def load(name, toast):
        page.locator("#model_list").fill(name)
        page.locator("#model_list").blur()  # to close the list
        page.locator("#load_model_button").click()
        expect(page.get_by_text(toast).first).to_be_visible()
        page.screenshot(path=output / f"load-{name}.png")

    page.locator("#extensions-settings-button .drawer-toggle").click()
    page.get_by_text("TabbyAPI Loader").click()
    page.locator("#tabby_admin_key").fill(ADMIN_KEY)
    with page.expect_response(f"{api}/v1/model/draft/list"):
        page.locator("#reload_model_list_button").click()
    page.locator("#open_parameter_editor").click()  # the extension loads nothing until its parameters have been saved
    page.locator('#dialogue_popup input[name="max_seq_len"]').fill("1024")
    page.locator("#dialogue_popup_ok").click()
    page.locator("#model_list").click()
    expect(page.locator(".ui-autocomplete:visible li")).to_have_text(["first", "broken", "second"])
    page.screenshot(path=output / "list.png")

    load("broken", "Could not load the model")
    assert current_model() == "first"
    page.locator("#unload_model_button").click()
    expect(page.get_by_text("Model unloaded")).to_be_visible()
    assert current_model() is None
    load("second", "TabbyLoader: Model loaded")
    assert current_model() == "second"
    page.locator("#extensions-settings-button .drawer-toggle").click()


def show_probabilities(page, output):
    """The viewer must show the reply in as many pieces as the model made."""
    page.evaluate("$('#request_token_probabilities').prop('checked', true).trigger('input')")
    page.evaluate("$('#amount_gen').val(16).trigger('input')")
    page.evaluate("$('#ban_eos_token_textgenerationwebui').prop('checked', true).trigger('input')")
    page.locator("#options_button").click()
    page.locator("#option_toggle_logprobs").click()
    for streamed in (False, True):
        page.evaluate("on => $('#streaming_textgenerationwebui').prop('checked', on).trigger('input')", streamed)
        page.locator("#send_textarea").fill("the sea")
        with page.expect_response("**/text-completions/generate") as answered:
            page.locator("#send_but").click()
        answered.value.finished()
        expect(page.locator("#send_but")).to_be_visible()
        expect(page.locator("#logprobs_generation_output .logprobs_output_token")).to_have_count(16)
        page.screenshot(path=output / f"probabilities-{'streamed' if streamed else 'whole'}.png")


def main(program, extension, folder):
    output = Path(folder).resolve()
    output.mkdir(parents=True, exist_ok=True)
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        shutil.copytree(extension, home / SILLYTAVERN_FOLDER / "data/default-user/extensions/ST-tabbyAPI-loader")
        flags = ["--models-dir", str(write_models(home / "models")), "--model", "first", "--device", "cpu"]
        flags += ["--admin-key", ADMIN_KEY, "--allow-origin", f"http://127.0.0.1:{port}"]
        with server_process(*flags) as server, sillytavern_page(os.path.abspath(program), port, home, output) as page:
            page.route(f"{server.http}/**", lambda route: route.continue_())  # the extension calls the server itself
            connect(page, server.http)
            switch_models(page, server.http, output)
            show_probabilities(page, output)
    print(f"SillyTavern listed, loaded and unloaded models. The screenshots are in {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
