"""The engine's public face."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing
from typing import Any

from ..generation.events import Done, Event
from ..generation.loop import Generation
from .loading import load_runtime
from .runtime import Runtime


class Engine:
    """A loaded model. Get one from `Engine.load`; any number of threads and tasks may then use it.

    Requests take the settings in docs/settings.md as keywords. Failures raise `AntislopError`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._close = weakref.finalize(self, runtime.close)

    @classmethod
    def load(cls, model: str | os.PathLike[str] | None = None, **options: Any) -> "Engine":
        """Load a model folder, a GGUF file or a Hugging Face id. docs/models.md lists the options."""
        return cls(load_runtime({"model": model, **options}))

    @property
    def model(self) -> str:
        """The model's name."""
        return self._runtime.backend.model_name

    @property
    def backend(self) -> str:
        """`exllamav2`, `transformers` or `llama_cpp`."""
        return self._runtime.backend.name

    @property
    def max_seq_len(self) -> int:
        """How many tokens a prompt and its reply may have together."""
        return self._runtime.backend.max_seq_len

    def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`, with no BOS added."""
        return self._runtime.tokenizer.encode(text)

    def generate(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> Done:
        """Run a request to its end."""
        return self._runtime.generate({"prompt": prompt, **settings})

    def stream(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> Generator[Event, None, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        return self._stream(self._runtime.prepare({"prompt": prompt, **settings}))

    def _stream(self, generation: Generation) -> Generator[Event, None, None]:
        yield from self._runtime.stream(generation)  # this frame keeps the engine alive

    async def astream(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio. It never blocks the event loop."""
        generation = await asyncio.to_thread(self._runtime.prepare, {"prompt": prompt, **settings})
        async with aclosing(self._runtime.astream(generation)) as events:
            async for event in events:
                yield event

    def close(self) -> None:
        """Cancel every request, and free the model."""
        self._close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
