"""The interface through which the registry chooses and loads a backend."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ..models.inspection import ModelInfo
from ..models.options import LoadOptions
from .base import Backend

# A loader lists these among its `options` if it honours them, so that a new backend refuses them until it does.
LORA_AND_ROPE = frozenset({"lora", "lora_scale", "rope_scale", "rope_alpha"})


class BackendLoader(ABC):
    """Says which models a backend can run, and loads them.

    Every command imports every loader, so a loader imports its runtime only inside `problem` and `load`.
    """

    name: ClassVar[str]
    """The value of --backend."""

    formats: ClassVar[str]
    """What `reads` accepts, in words that finish "the backend needs ..."."""

    options: ClassVar[frozenset[str]] = frozenset()
    """The load options that it honours and some other backend may not. One that no loader lists applies to all."""

    @abstractmethod
    def reads(self, model: ModelInfo) -> bool:
        """Whether the model is in a format of this backend's, whatever the machine."""

    def problem(self, model: ModelInfo, options: LoadOptions) -> str | None:
        """Why it cannot rightly run this model, which it `reads`, on this machine. None if it can."""
        return None

    def reason_to_skip(self, model: ModelInfo) -> str | None:
        """Why a later backend should have this model, unless the user's options ask for this one."""
        return None

    @abstractmethod
    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        """Load a model with which there is no `problem`."""
