"""Any OpenAI-compatible server as the translator: llama.cpp, vLLM, Ollama, LM Studio, TabbyAPI or a hosted one."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from ..errors import AntislopError, InvalidRequest, first_line, shown
from ..fields import Keywords
from ..ocr.pages import Translation
from .model_profile import ModelProfile, estimate_tokens
from .models import Regions, results_of
from .task import BANS, parse_task
from .translator import Attempt, Translator

logger = logging.getLogger("exl_antislop")

# The fields that a request can do without. One that a server refuses is not sent to it again.
_OPTIONAL = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", "frequency_penalty", "repetition_penalty")
_NO_ROOM = re.compile(r"(?i)context[ _](?:length|size|window)|maximum context|too many tokens")


class OpenAIClient:
    """`url` ends in `/v1`, or whatever precedes `/chat/completions`. Any number of threads may share it.

    Without a `model`, the server must list exactly one. A request that times out, or meets a rate limit or a server's
    error, is sent again `retries` times, after a growing pause.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        api_key: str | None = None,
        max_seq_len: int = 4096,
        timeout: float = 300,
        retries: int = 5,
    ) -> None:
        import openai  # slow to import

        self._url = url
        self._model = model
        self._max_seq_len = max_seq_len
        self._refused: set[str] = set()
        self._lacks_logprobs = False
        # Left to itself, the library would send $OPENAI_API_KEY to any server.
        self._api = openai.OpenAI(base_url=url, api_key=api_key or "none", timeout=timeout, max_retries=retries)
        self._api.organization = self._api.project = None

    @cached_property
    def model(self) -> str:
        """The name that requests carry."""
        if self._model:
            return self._model
        with self._errors():
            names = [model.id for model in self._api.with_options(max_retries=1).models.list()]
        if len(names) != 1:
            raise AntislopError(
                f"name one of the models of {self._url} with --model: {shown(names)}", "model_not_found"
            )
        return names[0]

    def translate(
        self, regions: Regions, source_language: str, target_language: str, **options: Any
    ) -> Iterator[Translation]:
        """Yield one Translation for each region, in order. Bans need this project's own engine, and are refused."""
        languages = {"source_language": source_language, "target_language": target_language}
        task, settings = parse_task({"regions": regions, **languages, **options})
        check_settings(settings)
        profile = ModelProfile(self._max_seq_len, estimate_tokens, name=self.model, takes_messages=True)
        return results_of(Translator(task, settings, profile), partial(self._answer, task.think, settings))

    def close(self) -> None:
        """Close its connections."""
        self._api.close()

    def __enter__(self) -> "OpenAIClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, think: bool, given: Collection[str], attempt: Attempt) -> None:
        for one in (attempt, *attempt.samples):
            self._ask(think, given, one)

    def _ask(self, think: bool, given: Collection[str], attempt: Attempt) -> None:
        settings = attempt.settings
        fields = {name: settings[name] for name in _OPTIONAL if settings.get(name) not in (None, [])}
        fields["max_tokens"] = settings["max_tokens"]
        if "logprobs" in settings:  # llama-cpp-python gives none without top_logprobs
            fields |= {"logprobs": True, "top_logprobs": 1} if "messages" in settings else {"logprobs": 1}
        create: Callable[..., Any] = self._api.completions.create
        if "messages" in settings:
            fields["chat_template_kwargs"] = {"enable_thinking": think}
            create = self._api.chat.completions.create
            create = partial(create, messages=settings["messages"])
        else:
            create = partial(create, prompt=settings["prompt"])
        with self._errors():
            reply = self._send(create, fields, given)
            choice = reply.choices[0]
            attempt.was_cut = choice.finish_reason == "length"
            if "logprobs" in settings:
                attempt.logprobs = self._logprobs_in(choice)
            if "prompt" in settings:
                attempt.answer = choice.text or ""
                return
            attempt.answer = choice.message.content or ""
            thoughts = (getattr(choice.message, name, None) for name in ("reasoning_content", "reasoning"))
            attempt.reasoning = str(next(filter(None, thoughts), ""))
            if attempt.reasoning or "</think>" in attempt.answer:  # the thought's tokens are among them
                attempt.logprobs = []
            if attempt.was_cut and not attempt.answer:  # some keep the thought to themselves
                attempt.reasoning = attempt.reasoning or "…"

    def _logprobs_in(self, choice: Any) -> list[float]:
        if choice.logprobs is None:
            if not self._lacks_logprobs:
                logger.warning("%s gives no log-probabilities, so no line is flagged as doubtful", self._url)
            self._lacks_logprobs = True
            return []
        if tokens := getattr(choice.logprobs, "content", None):
            return [float(token["logprob"] if isinstance(token, dict) else token.logprob) for token in tokens]
        return [float(logprob) for logprob in getattr(choice.logprobs, "token_logprobs", None) or () if logprob]

    def _send(self, create: Callable[..., Any], fields: Keywords, given: Collection[str]) -> Any:
        """Servers differ in the fields that they take, and name the one that they do not."""
        import openai

        while True:
            body = {name: value for name, value in fields.items() if name not in self._refused}
            if "max_tokens" not in body:
                body["max_completion_tokens"] = fields["max_tokens"]
            try:
                return create(model=self.model, extra_body=body)
            except openai.APIStatusError as error:
                message = str(error.message)
                named = {name for name in fields if name in body and re.search(rf"\b{name}\b", message)}
                if "max_completion_tokens" not in message:
                    named.discard("max_tokens")
                if not named or not named.isdisjoint(given) or _NO_ROOM.search(message):
                    raise
                self._refused |= (named | {"top_logprobs"}) if "logprobs" in named else named

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.APITimeoutError:
            raise AntislopError(f"{self._url} did not answer in time; raise --timeout", "timeout") from None
        except openai.APIConnectionError as error:
            cause = first_line(error.__cause__ or error)
            raise AntislopError(f"cannot reach {self._url}: {cause}", "connection_failed") from None
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else None
            message = f"{self._url} answered {error.status_code}: {' '.join(str(said or error.body).split())[:300]}"
            if _NO_ROOM.search(message):
                raise AntislopError(
                    f"{message}. Give its context with --max-seq-len", "context_length_exceeded"
                ) from None
            advice = {401: ". Give its key with --api-key", 404: ". Check --model, and that the address ends in /v1"}
            raise AntislopError(message + advice.get(error.status_code, ""), "connection_failed") from None
        except AntislopError:
            raise
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            raise AntislopError(f"{self._url} does not answer as the OpenAI API does", "connection_failed") from None


def check_settings(settings: Collection[str]) -> None:
    """Refuse what another program's server cannot do."""
    if bans := [name for name in settings if name in BANS]:
        raise InvalidRequest(f"{bans[0]} needs a model that exl-antislop runs; for its server, use the ws:// address")
