"""OpenAI's two completion routes: runs a request's choices, and sends them, streamed or whole."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import Response

from exl_antislop import AntislopError, Done, Released
from exl_antislop.generation.events import Event, Logprob
from exl_antislop.generation.loop import Generation

from ...access import Caller
from ...admission import Result
from ...json_messages import JsonObject
from ...service import Service
from ...ticket import Ticket
from ..dependencies import client_of, read_body, service_of
from ..errors import error_body
from ..reply import DeferredResponse, Reply, SendEvent
from .bodies import ChatChoice, TextChoice, heading, usage_body
from .request import CompletionRequest, parse_completion_request

router = APIRouter()


@router.post("/v1/completions")
@router.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    """Closing the connection cancels the request, streamed or not."""
    service = service_of(request)
    parsed = parse_completion_request(await read_body(request), chat=request.url.path.endswith("/chat/completions"))
    return DeferredResponse(service, partial(_respond, service, parsed, client_of(request)))


async def _respond(service: Service, request: CompletionRequest, client: Caller, reply: Reply) -> None:
    size = len(request.choices)
    async with service.admit("openai", client, reply.cancelled, size, request.model, request.user) as ticket:
        ticket.warn(request.warnings)
        completion = _Completion(service, request, ticket)
        await completion.prepare()
        if request.stream:
            await completion.send_stream(reply)
        else:
            await completion.send_whole(reply)


@dataclass(frozen=True)
class _Choice:
    generation: Generation
    formatter: ChatChoice | TextChoice

    def with_its_failure(self, ending: JsonObject) -> JsonObject:
        """The choice's last body. If it failed while others may go on, that says so."""
        if self.generation.failure is None:
            return ending
        return ending | {"finish_reason": "error"} | error_body(self.generation.failure)


@dataclass(frozen=True)
class _FinishedChoice:
    body: JsonObject
    done: Done


class _Completion:
    """An admitted request. All its choices are checked before the response starts, and then run side by side."""

    def __init__(self, service: Service, request: CompletionRequest, ticket: Ticket) -> None:
        self._service = service
        self._request = request
        self._ticket = ticket
        self._heading = heading(request, ticket.model.card.name)
        self._choices: list[_Choice] = []

    async def prepare(self) -> None:
        request = self._request
        tokenizer = self._ticket.engine.tokenizer
        for index, settings in enumerate(request.choices):
            generation = await self._ticket.prepare(self._ticket.with_defaults(settings))
            formatter: ChatChoice | TextChoice
            if request.chat:
                formatter = ChatChoice(request, index, tokenizer)
            else:
                formatter = TextChoice(request, index, tokenizer, generation.request)
            self._choices.append(_Choice(generation, formatter))

    async def send_whole(self, reply: Reply) -> None:
        finished = await _all_or_first_error(self._collect(choice) for choice in self._choices)
        self._check_that_some_choice_finished()
        body = self._heading | {
            "choices": [choice.body for choice in finished],
            "usage": usage_body(self._request, [choice.done.usage for choice in finished]),
        }
        # Clients take `warnings` in a body to mean that a field was ignored, so a cut is told in the header alone.
        cuts = [choice.generation.request.trimming for choice in self._choices]
        if ignored := [warning for warning in self._ticket.warnings if warning not in cuts]:
            body["warnings"] = ignored
        await reply.send_json(body, self._ticket.warnings)

    async def send_stream(self, reply: Reply) -> None:
        async with reply.event_stream(self._ticket.warnings) as send:
            try:
                endings = await _all_or_first_error(self._stream(choice, send) for choice in self._choices)
                self._check_that_some_choice_finished()
                if self._request.include_usage:
                    usage = usage_body(self._request, [done.usage for done in endings])
                    await send(self._heading | {"choices": [], "usage": usage})
            except AntislopError as error:
                await send(error_body(error))
                await send("[DONE]")
                raise
            await send("[DONE]")

    def _check_that_some_choice_finished(self) -> None:
        failures = [choice.generation.failure for choice in self._choices if choice.generation.failure]
        if len(failures) == len(self._choices):
            raise failures[0]

    async def _collect(self, choice: _Choice) -> _FinishedChoice:
        scores: list[Logprob] = []

        async def keep_scores(event: Event) -> None:
            if isinstance(event, Released):
                scores.extend(event.logprobs)

        done = await self._run(choice, keep_scores)
        return _FinishedChoice(choice.with_its_failure(choice.formatter.whole(done, scores)), done)

    async def _stream(self, choice: _Choice, send: SendEvent) -> Done:
        async def send_chunks(chunks: Sequence[JsonObject]) -> None:
            for chunk in chunks:
                body = self._heading | {"choices": [chunk]}
                if self._request.include_usage:
                    body["usage"] = None
                await send(body)

        await send_chunks(choice.formatter.opening_chunks())
        done = await self._run(choice, lambda event: send_chunks(choice.formatter.chunks(event)))
        *rest, last = choice.formatter.closing_chunks(done)
        await send_chunks([*rest, choice.with_its_failure(last)])
        return done

    async def _run(self, choice: _Choice, on_event: Callable[[Event], Awaitable[None]]) -> Done:
        try:
            async with aclosing(self._ticket.stream(choice.generation)) as events:
                while not isinstance(event := await anext(events), Done):
                    await on_event(event)
        except AntislopError as error:
            if error is not choice.generation.failure or len(self._choices) == 1:
                raise
            return choice.generation.done(cached_tokens=0)
        if event.finish_reason != "cancelled":
            return event
        self._service.refuse_if_draining()
        raise ConnectionError


async def _all_or_first_error(coroutines: Iterable[Coroutine[object, object, Result]]) -> list[Result]:
    """Run them side by side. One's failure cancels the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
