"""The check at load. Before a GPU is trusted with a model, it must give the CPU's answers."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from ..cpu.executor import CpuExecutor
from ..cpu.memory import Arena, Machine
from ..embedding import Embeddings
from ..executor import Batch, CacheLayout, Executor, Span
from ..formats.base import Matrix
from ..formats.exl3 import TrellisMatrix
from ..formats.grouped import EXL2_WIDTHS, GroupedMatrix, ScalesAndZeros, SquaredCodes
from ..formats.plain import PlainMatrix
from ..forward import Inputs
from ..kv_cache import PAGE, PagePool
from ..loader import Weights
from ..spec import DecoderSpec, MoE, indivisible_runs, parts
from .device import Gpu
from .executor import GpuExecutor
from .formats import lay_out
from .matmul import Part, Product
from .offload import OffloadedExecutor

_SIZE = 256  # of a trial matrix, which is then summed in pieces
_PRODUCT_TOLERANCE = 2e-3  # float16 accounts for 3e-4
_LAYER_TOLERANCE = 0.15  # the CPU rounds activations to bytes, which moves a layer's result by a few hundredths
_TOKENS = PAGE + 4


class Trial:
    """Some tokens in slot 0, which must be empty. Use it as a context, to empty the slot again."""

    def __init__(self, weights: Weights, layout: CacheLayout, executor: Executor, most: int = _TOKENS) -> None:
        self._pool, self._executor = layout.pool, executor
        self.length = min(most, layout.max_rows, layout.pool.tables.shape[1] * PAGE)
        tokens = np.random.default_rng(0).integers(weights.spec.embedding.tokens, size=self.length)
        self._inputs = Embeddings(weights, copy=False).look_up(tokens.tolist())

    def __enter__(self) -> "Trial":
        self._pool.prepare_to_write(0, 0, self.length)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.truncate(0, 0)
        self._executor.restore_state(0, None)

    def part(self, start: int, end: int, scored: int | None = None) -> tuple[Batch, Inputs[Floats]]:
        """A forward pass over some of the tokens. All are scored, unless only the last `scored` are."""
        rows = np.arange(end - start)
        inputs = Inputs(*(numbers[start:end] for numbers in self._inputs if numbers is not None))
        return Batch([Span(0, 0, len(rows))], start + rows, rows[-(scored or 0) :]), inputs


def check_format(gpu: Gpu, like: Matrix) -> None:
    """Raise unless random matrices of this one's format, at each of its widths, give the plain decoder's products."""
    random = np.random.default_rng(0)
    for matrix in _trial_matrices(like, random):
        product = Product(gpu, [[Part(lay_out(matrix, gpu), matrix.inputs, matrix.outputs)]])
        inputs = random.standard_normal((3, matrix.inputs), np.float32)
        for is_step in (True, False):
            found = product(gpu.send(inputs), is_step)[0].cpu().numpy()
            if not _errors(found, inputs @ matrix.decode().astype(np.float32)).max() < _PRODUCT_TOLERANCE:
                raise ArithmeticError("its product with a trial matrix is wrong")


def check_layers(executor: GpuExecutor, weights: Weights, layout: CacheLayout, machine: Machine) -> None:
    """Raise unless one of each kind of the model's layers, and its head, agree with the CPU's in steps and prompts."""
    for layers in _one_of_each_kind(weights.spec, executor.layers):
        with Trial(weights, layout, executor) as trial:
            small = CacheLayout(PagePool(2, 1, 2 * PAGE), layout.mode, trial.length)
            small.pool.prepare_to_write(0, 0, trial.length)
            batch, inputs = trial.part(0, trial.length)
            on_cpu = CpuExecutor(weights, layers, small, replace(machine, arena=Arena()))
            # Most of a hidden state is the layer's input, which would hide a fault.
            unchanged = np.float32(0) if layers.stop == len(weights.spec.layers) else inputs.hidden
            expected = on_cpu.run(batch, inputs) - unchanged
            for is_step in (True, False):
                executor.restore_state(0, None)
                errors = _errors(executor.evaluate(batch, inputs, layers, is_step) - unchanged, expected)
                _check_errors(errors, weights.spec, f"layer {layers[-1]}")


def check_graphs(executor: GpuExecutor, weights: Weights, layout: CacheLayout) -> None:
    """Go without graphs unless one that is replayed on other tokens gives exactly what its launches give."""
    with Trial(weights, layout, executor, most=3) as trial:
        steps = [trial.part(position, position + 1) for position in range(trial.length)]
        replayed = [executor.run(*step).copy() for step in steps]
        executor.restore_state(0, None)
        if not np.array_equal(replayed, [executor.evaluate(*step, executor.layers, is_step=True) for step in steps]):
            executor.stop_recording("a replay gave other results")


def check_offloaded(executor: OffloadedExecutor, weights: Weights, layout: CacheLayout) -> None:
    """Raise unless the GPU reads the weights in RAM rightly. Rounding adds up over the layers, hence the margin."""
    with Trial(weights, layout, executor) as trial:
        batch, inputs = trial.part(0, trial.length)
        expected = executor.run(batch, inputs) - inputs.hidden
        executor.restore_state(0, None)
        errors = _errors(executor.run_on_gpu(batch, inputs) - inputs.hidden, expected)
        _check_errors(errors / np.float32(2), weights.spec, "an offloaded layer")


def _errors(found: Floats, expected: Floats) -> Floats:
    errors: Floats = np.linalg.norm(found - expected, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-20)
    return errors


def _check_errors(errors: Floats, spec: DecoderSpec, what: str) -> None:
    """Where two experts nearly tie, rounding can swap them, and that row moves far."""
    error = np.quantile(errors, 0.5 if any(parts(spec.layers, MoE)) else 0.9)
    if not error < _LAYER_TOLERANCE:
        raise ArithmeticError(f"its results for {what} are not the CPU's")


def _one_of_each_kind(spec: DecoderSpec, layers: range) -> list[range]:
    """The first of the runs that differ only in their numbers. The one that has the head is a kind of its own."""
    kinds: dict[tuple[str, bool], range] = {}
    for run in indivisible_runs(spec):
        if run.start in layers:
            described = re.sub(r"layers\.\d+|cache_layer=\d+", "", repr(spec.layers[run.start : run.stop]))
            kinds.setdefault((described, run.stop == len(spec.layers)), run)
    return list(kinds.values())


def _trial_matrices(like: Matrix, random: np.random.Generator) -> Iterator[Matrix]:
    def words(*shape: int) -> NDArray[np.int32]:
        return random.integers(-(2**31), 2**31, shape, np.int32)

    if isinstance(like, TrellisMatrix):
        scales = random.standard_normal((2, _SIZE), np.float32)
        for ring in {int(like.rings.shape[2]), 20, 56}:  # also a half rate, and the one whose runs take three words
            yield TrellisMatrix(words(_SIZE // 16, _SIZE // 16, ring), like.codebook, *scales)
    elif isinstance(like, GroupedMatrix):
        is_exl2 = isinstance(like.scaling, SquaredCodes)
        bits = np.array(EXL2_WIDTHS) if is_exl2 else np.full(len(EXL2_WIDTHS), 4)
        groups, nibbles = np.repeat(np.arange(len(bits)), 96), words(len(bits), _SIZE // 8)
        first_bits, order = np.cumsum(bits[groups]) - bits[groups], random.permutation(len(groups))
        steps = (random.uniform(0.5, 1, (len(bits), _SIZE)) / 2.0 ** (8 + bits[:, None])).astype(np.float16)
        scaling = SquaredCodes(nibbles, steps[:, 0]) if is_exl2 else ScalesAndZeros(steps, nibbles)
        yield GroupedMatrix(words(3 * bits.sum(), _SIZE), first_bits[order], groups[order], bits, scaling)
    else:
        yield PlainMatrix(random.standard_normal((_SIZE, 2 * _SIZE)).astype(np.float16))
