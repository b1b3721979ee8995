"""Many clients that misbehave at once, on loopback, while models and lists change under them.

SOAK=full runs 200 connections and 5,000 requests.
"""

import asyncio
import gc
import json
import logging
import os
import random
import re
import sys
from collections import Counter
from pathlib import Path

import httpx
import psutil
from websockets.asyncio.client import connect

from tests.families import TOOLS, backend_that_says
from tests.scripted import wait_until
from tests.server.test_switching import ADMIN, SWITCHING
from tests.server.test_websocket import BOX

CONNECTIONS, REQUESTS = (200, 5000) if os.environ.get("SOAK") == "full" else (30, 600)
ROUNDS = 5


def reply_to(prompt):
    return f"[{prompt[-24:]}]" * 2


def replies(prompt):
    """The model repeats the request's name: in a tool call, in a translation, or as it is."""
    if city := re.search(r"weather in (\S+)", prompt):
        return [f'<tool_call>{{"name": "get_weather", "arguments": {{"city": "{city[1]}"}}}}</tool_call>']
    if numbers := re.findall(r"猫の番号は([\d-]+)", prompt):
        return [f" The cat is {numbers[-1]}"]
    return [reply_to(prompt)]


async def call_a_tool(web, name, tally):
    messages = [{"role": "user", "content": f"weather in {name}"}]
    body = (await web.post("/v1/chat/completions", json={"messages": messages, "tools": TOOLS})).json()
    if "error" not in body:
        (call,) = body["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"city": name}
    tally[body["error"]["code"] if "error" in body else "called"] += 1


async def administer(web, rng, tally):
    """Change the model and the list, in ways that work and ways that do not."""
    for name in ("two", "broken", "one"):
        Path("slop.json").write_text(rng.choice(['["9-9-9-9"]', '["8-8-8-8", "7-7-7-7"]', '["cut sh']))
        await asyncio.sleep(0.1)
        response = await web.post("/v1/model/load", json={"model_name": name}, headers=ADMIN)
        assert ("finished" in response.text) == (name != "broken")
        tally["switched"] += 1


def websocket_request(name, kind):
    if kind < 0.3:
        return {"action": "oneShotInfer", "text": name, "maxNew": 99, "temp": 0}
    if kind < 0.38:
        regions = [{"text": f"猫の番号は{name}", "polygon": BOX}]
        return {"action": "translate", "regions": regions, "source_language": "ja", "target_language": "en"}
    return {"action": "generate", "prompt": name, "temperature": 0, "stop": "]]"}


async def over_http(web, prompt, tally):
    response = await web.post("/v1/completions", json={"prompt": prompt, "n": 2, "temperature": 0})
    if response.status_code == 200:
        assert [choice["text"] for choice in response.json()["choices"]] == [reply_to(prompt)] * 2
    tally[response.json().get("error", {}).get("code", "answered")] += 1


async def visit(server, web, rng, names, tally):
    """One connection: it sends all its requests, and then reads, perhaps late, perhaps not at all."""
    # It sends no pings, since it would not read the answers in time.
    async with connect(server.ws, max_queue=2, close_timeout=0.2, ping_interval=None) as peer:
        texts, cancelled, malformed = {}, set(), 0
        for name in names:
            kind = rng.random()
            if kind < 0.04:
                await call_a_tool(web, name, tally)
            elif kind < 0.1:
                await over_http(web, name, tally)
            elif kind < 0.2:
                await peer.send(rng.choice(["{", "[]", b"\xff", '{"action": 3}']))
                malformed += 1
            else:
                texts[name] = ""
                await peer.send(json.dumps({"request_id": name, **websocket_request(name, kind)}))
                if kind > 0.85:
                    cancelled.add(name)
                    await peer.send(json.dumps({"action": "cancel", "request_id": name}))
        if rng.random() < 0.15:
            await asyncio.sleep(0.5)
            tally["stalled"] += 1
        frames_left = rng.randint(0, 30) if rng.random() < 0.15 else -1
        while texts or malformed:
            if (frames_left := frames_left - 1) == -1:
                tally["disconnected"] += 1
                return peer.transport.abort()
            frame = json.loads(await asyncio.wait_for(peer.recv(), 120))
            name, event = frame["request_id"], frame.get("event")
            if name is None:
                malformed -= 1
            elif "index" in frame:  # a translation's progress
                assert name in texts
            elif "regions" in frame:
                del texts[name]
                assert frame["regions"][0]["translation"] == f"The cat is {name}"
                tally["translated"] += 1
            elif event in ("released", "held"):
                texts[name] += frame["text"] if event == "released" else ""
                assert reply_to(name).startswith(texts[name])
            else:
                released = texts.pop(name)  # a second ending, or a stranger's, would be a KeyError
                outcome = frame.get("code") or (
                    "cancelled" if frame.get("finish_reason") == "cancelled" else "answered"
                )
                assert outcome != "cancelled" or name in cancelled
                assert outcome != "answered" or frame.get("response", released) == reply_to(name)
                tally[outcome] += 1
        await peer.send('{"action": "echo"}')
        assert json.loads(await peer.recv()) == {"action": "echo"}  # nothing else was on its way


async def test_every_surviving_request_is_answered_once_with_its_own_text(start, zoo, monkeypatch):
    monkeypatch.setattr(logging.getLogger("exl_antislop"), "disabled", True)  # pytest would keep every record
    faults, tally, marks = random.Random(0), Counter(), []

    def backend_for(name, **shape):
        backend = backend_that_says(replies, spare=2, **shape)
        backend.before_pass = lambda feeds: faults.random() < 0.004 and 1 / 0
        return backend

    zoo.backend_for = backend_for
    Path("slop.json").write_text('["9-9-9-9"]')
    server = start(*SWITCHING, "--slots", "8", "--max-queue", "1200", "--slop", "slop.json")
    each = REQUESTS // ROUNDS // CONNECTIONS
    for lap in range(ROUNDS):
        async with httpx.AsyncClient(base_url=server.http, timeout=120) as web, asyncio.TaskGroup() as group:
            group.create_task(administer(web, random.Random(lap), tally))
            for client in range(CONNECTIONS):
                names = [f"{lap}-{client}-{number}" for number in range(each)]
                group.create_task(visit(server, web, random.Random(names[0]), names, tally))
        wait_until(lambda: len(asyncio.all_tasks(server.loop)) <= 4 and not server.service._tickets)
        assert all(backend.unloaded for backend in zoo.backends[:-1])
        del zoo.backends[:-1], zoo.loads[:]
        gc.collect()
        marks.append((sys.getallocatedblocks(), psutil.Process().memory_info().rss >> 20))
    print(dict(tally), "Python blocks and MiB after each round:", marks)
    assert set(tally) == {
        "answered",
        "called",
        "translated",
        "switched",
        "cancelled",
        "backend_error",
        "stalled",
        "disconnected",
    }
    assert tally["answered"] > REQUESTS / 3 and not server.service.models.engine.status().running
    assert marks[-1][0] - marks[1][0] < 3000 + REQUESTS  # a leaked request is hundreds of blocks
