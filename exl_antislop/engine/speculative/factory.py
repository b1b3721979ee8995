"""Gives each job the drafter that the load options ask for."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from ...backends.base import Backend
from .draft_model import DraftModel, ModelDrafter
from .drafter import Drafter, PromptLookup


class DraftOptions(NamedTuple):
    """At most `depth` draft tokens a step, from the model that `load_model` returns, or else from the prompt."""

    depth: int
    load_model: Callable[[], Backend] | None = None


NO_DRAFTS = DraftOptions(0)


class Drafters:
    """Make it and use it on the model thread, since it may hold a model."""

    def __init__(self, options: DraftOptions) -> None:
        self._depth = min(options.depth, Backend.max_scored - 1)
        self._model = DraftModel(options.load_model(), self._depth) if options.load_model else None

    def pair_with(self, target: Backend) -> None:
        """Refuse a model for which these cannot draft."""
        if self._model:
            self._model.pair_with(target)

    def new(self, prompt: list[int], owner: Hashable = None) -> Drafter | None:
        """One job's drafter, if there is to be any. It reuses only the cached prefixes of the same `owner`."""
        if self._model:
            return ModelDrafter(self._model, prompt, owner)
        return PromptLookup(self._depth) if self._depth else None

    def clear_prefix_cache(self) -> None:
        """Forget what the draft model's idle slots hold."""
        if self._model:
            self._model.slots.clear()

    def reset(self) -> None:
        """After a fault, which ends every job."""
        if self._model:
            self._model.reset()

    def unload(self) -> None:
        """Free the draft model."""
        if self._model:
            self._model.backend.unload()
