"""Runs a completion call, and writes its response, streamed or not."""

import asyncio
import json
from collections.abc import Hashable
from contextlib import aclosing, suppress
from typing import Any

from fastapi.responses import Response
from starlette.types import Message, Receive, Scope, Send

from exl_antislop import AntislopError, Done, Released, Usage
from exl_antislop.generation.events import Logprob
from exl_antislop.generation.loop import Generation

from ..service import Service, Ticket, cancel
from .bodies import Body, Choice, error_body, heading, usage_body
from .calls import Call


class Completion(Response):
    """The work happens while the response is being sent, so that a closed connection cancels it in either mode."""

    def __init__(self, service: Service, call: Call, client: Hashable) -> None:
        super().__init__()
        self._service, self._call, self._client = service, call, client
        self._heading = heading(call, service.engine.model)
        self._started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send_message = send
        cancelled: asyncio.Future[None] = asyncio.Future()
        watcher = asyncio.create_task(self._watch(receive, cancelled))
        try:
            with suppress(ConnectionError):
                await self._respond(cancelled)
        finally:
            watcher.cancel()

    @staticmethod
    async def _watch(receive: Receive, cancelled: asyncio.Future[None]) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        cancel(cancelled)

    async def _respond(self, cancelled: asyncio.Future[None]) -> None:
        call = self._call
        try:
            with self._service.admit("openai", self._client, cancelled, len(call.choices)) as ticket:
                generations = [await self._prepare(ticket, settings) for settings in call.choices]
                if call.stream:
                    await self._start("text/event-stream")
                choices, usages = zip(*await self._run_all(ticket, generations), strict=True)
        except AntislopError as error:
            if not self._started:
                raise
            await self._event(error_body(error)[1])
        else:
            usage = usage_body(call, usages)
            if not call.stream:
                warnings = {"warnings": call.warnings} if call.warnings else {}
                await self._start("application/json")
                return await self._write(
                    json.dumps({**self._heading, "choices": choices, "usage": usage, **warnings}), False
                )
            if call.include_usage:
                await self._event({**self._heading, "choices": [], "usage": usage})
        await self._write("data: [DONE]\n\n", more=False)

    async def _prepare(self, ticket: Ticket, settings: dict[str, Any]) -> Generation:
        service, length, prompt = self._service, self._call.truncation_length, settings.get("prompt")
        if length and isinstance(prompt, str):
            tokens = await service.tokenize(self._client, prompt, settings.get("add_bos_token") is not False)
            length = min(length, service.room_for_prompt(settings.get("max_tokens")))
            if len(tokens) > length:
                settings = settings | {"prompt": service.left_trimmed(tokens, length)}
        return await ticket.prepare(settings)

    async def _run_all(self, ticket: Ticket, generations: list[Generation]) -> list[tuple[Body, Usage]]:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._run(ticket, *pair)) for pair in enumerate(generations)]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _run(self, ticket: Ticket, index: int, generation: Generation) -> tuple[Body, Usage]:
        call, tokenizer, request = self._call, self._service.engine.tokenizer, generation.request
        choice = Choice(call, index, tokenizer)
        given = request.settings.prompt
        scores_prompt = request.settings.prompt_logprobs
        prompt = given if isinstance(given, str) else tokenizer.decode(given or ())
        if not scores_prompt:
            choice.skip(prompt)
        opening = prompt if call.echo else ""
        if call.stream and (call.chat or opening):
            await self._chunk(choice.body(opening))
        logprobs: list[Logprob | int] = []
        async with aclosing(ticket.stream(generation)) as events:
            while not isinstance(event := await anext(events), Done):
                if isinstance(event, Released) and call.stream:
                    await self._chunk(choice.body(event.text, event.logprobs))
                elif isinstance(event, Released):
                    logprobs += event.logprobs
        if event.finish_reason == "cancelled":
            raise (
                AntislopError("the server is shutting down", "shutting_down")
                if self._service.draining
                else ConnectionError
            )
        if call.stream:
            await self._chunk(choice.body("", (), event.finish_reason))
            return {}, event.usage
        if scores_prompt:
            added_bos = tokenizer.has_added_bos(request.prompt, prompt)
            logprobs = [*([] if added_bos else request.prompt[:1]), *event.prompt_logprobs, *logprobs]
        return choice.body(opening + event.text, logprobs, event.finish_reason), event.usage

    async def _start(self, content_type: str) -> None:
        self._started = True
        headers = {"content-type": content_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        if self._call.warnings:
            headers["x-antislop-warnings"] = json.dumps(self._call.warnings).replace("\x7f", "")
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})

    async def _chunk(self, choice: Body) -> None:
        await self._event(
            {**self._heading, "choices": [choice], **({"usage": None} if self._call.include_usage else {})}
        )

    async def _event(self, body: Body) -> None:
        await self._write(f"data: {json.dumps(body)}\n\n", more=True)

    async def _write(self, text: str, more: bool) -> None:
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    async def _send(self, message: Message) -> None:
        await self._service.within_stall_time(self._send_message(message))
