"""The runtime's own kinds of failure."""

from ..errors import LoadError


class Unsupported(LoadError):
    """The model is beyond this runtime. It may be sound, and another backend may run it."""


class OutOfRange(ArithmeticError):
    """A forward pass met a number that is not finite, or that the cache cannot hold."""

    def __init__(self, number: float) -> None:
        super().__init__(
            f"it computed the number {number:g}, where only a finite float16 will do. Its weights may be damaged; "
            "if they are plain, --dtype float32 runs them with a wider cache"
        )
