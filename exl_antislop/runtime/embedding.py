"""A model's input: tables of embeddings in main memory, of which a forward pass reads a few rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checkpoint import Floats, as_float32
from .forward import Inputs
from .loader import Weights
from .spec import Embedding

Table = NDArray[Any]  # (groups of tokens, tokens in a group, width), of any float type and with any strides


class Embeddings:
    """Without `copy`, the tables stay in their files. `tied` is the main one, if the head already holds it."""

    def __init__(self, weights: Weights, copy: bool = True, tied: Table | None = None) -> None:
        def read(table: Embedding) -> Table:
            return np.array(weights.embedding(table).weight[None], copy=copy)

        spec = weights.spec
        self._tables = [(read(spec.embedding) if tied is None else tied, spec.embedding.scale)]
        if spec.per_layer_embedding:
            self._tables.append((read(spec.per_layer_embedding.table), spec.per_layer_embedding.table.scale))

    def look_up(self, tokens: Sequence[int]) -> Inputs[Floats]:
        """What the first layer starts from."""
        ids = np.array(tokens, np.int64)
        main, *per_layer = (as_float32(table[divmod(ids, table.shape[1])]) * scale for table, scale in self._tables)
        return Inputs(main, main, per_layer[0]) if per_layer else Inputs(main)
