"""Keeps OpenMP's threads from spinning on cores that other programs need."""

import os

# GNU OpenMP's own default is 300,000. While one thread spins that long, another that has lost its core cannot get
# it back, and that happens at every barrier of a forward pass. This many still bridge the gap between two operations.
_SPINS = 20_000


def limit_spinning() -> None:
    """The runtime reads this once, as torch or llama.cpp is imported. A user's own choice stands."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
