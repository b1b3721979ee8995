import os
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import openai
import pytest

from exl_antislop.client import Client
from tests.scripted import Wants, wait_until


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(not shutil.which("nginx") and not os.environ.get("CI"), reason="nginx is not installed")
def test_two_replicas_behind_the_documented_configuration(serve, tmp_path):
    one, two = (serve(Wants(text), api_key="k") for text in ("one·.", "two·."))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    text = (Path(__file__).parents[2] / "examples" / "nginx.conf").read_text()
    for written, real in {8001: one.port, 8002: two.port, 8081: one.ws_port, 8082: two.ws_port, 8000: port}.items():
        text = text.replace(f":{written};", f":{real};")
    (tmp_path / "nginx.conf").write_text(text)
    address = f"127.0.0.1:{port}"

    def over_http(stream=False):
        body = {"prompt": "x" * 999, "stream": stream}
        response = httpx.post(
            f"http://{address}/v1/completions", json=body, headers={"x-api-key": "k", "origin": f"http://{address}"}
        )
        return response.text if stream else response.json()["choices"][0]["text"]

    def over_websocket():
        with closing(Client(f"ws://{address}/?api_key=k")) as client:
            return client.generate("x").text

    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf"]) as nginx:
        try:
            wait_until(lambda: answers(port))
            assert {over_http() for _ in range(4)} == {over_websocket() for _ in range(4)} == {"one.", "two."}
            assert over_http(stream=True).endswith("data: [DONE]\n\n")
            with openai.OpenAI(base_url=f"http://{address}/v1", api_key="k") as client:
                previous = client.responses.create(model="any", input="x")
                assert [client.responses.retrieve(previous.id) for _ in range(2)] == [previous] * 2
            one.service.draining = True
            assert {over_http() for _ in range(4)} == {"two."}
            one.stop()
            assert {over_websocket() for _ in range(4)} == {"two."}
        finally:
            nginx.terminate()
    assert "api_key" not in (tmp_path / "access.log").read_text()
