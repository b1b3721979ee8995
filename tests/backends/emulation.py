"""Lets the real exllamav2 package run with no GPU.

Only its CUDA kernels, flash-attn's two entry points and the cards' memory are stood in for. All of
exllamav2's own Python runs as it is. EXL2 and GPTQ weights need kernels that are not emulated.
"""

import importlib.machinery
import sys
import threading
import types
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np
import torch
import torch._dynamo  # it indexes torch.cuda's functions on import, so it must see the real ones
from torch.overrides import TorchFunctionMode

MIB = 2**20


def stloader_read(filename, offset, size, target):
    target.view(-1).view(torch.uint8).copy_(torch.from_numpy(np.fromfile(filename, np.uint8, size, offset=offset)))


def rms_norm(x, weight, out, epsilon):
    assert x.is_contiguous()  # the real kernels take a bare pointer
    out.copy_(torch.nn.functional.rms_norm(x.float(), x.shape[-1:], weight.float(), epsilon))


def rope_(x, sin, cos, past_len, heads, head_dim, offsets, neox):
    assert neox
    positions = past_len + torch.arange(x.shape[1]) + (0 if offsets.is_meta else offsets[:, None])
    sin, cos = (table[0, 0][positions].unsqueeze(-2) for table in (sin, cos))
    first, second = x.chunk(2, -1)
    x.copy_(x * cos + torch.cat((-second, first), -1) * sin)


def _cache_rows(offset, width, page_size, lengths, table, storing):
    if not page_size:
        return torch.arange(offset, offset + width)
    spans = [range(length, length + width) if storing else range(length) for length in lengths.tolist()]
    rows = [table[n, p // page_size] * page_size + p % page_size for n, span in enumerate(spans) for p in span]
    return torch.tensor(rows, dtype=torch.long)


def fp16_to_q_kv(k, k_out, k_scales, v, v_out, v_scales, batch, offset, width, page_size, lengths, table, bits):
    rows = _cache_rows(offset, width, page_size, lengths, table, storing=True)
    for plain, packed, scales in ((k, k_out, k_scales), (v, v_out, v_scales)):
        assert plain.shape[:3] == packed.shape[:3] and packed.is_contiguous()  # as the real kernel demands
        half_range = 127 if packed.shape[3] == plain.shape[3] else 7
        groups = plain[0, rows].float().unflatten(-1, (-1, 32))
        steps = (groups.abs().amax(-1) / half_range).clamp(min=1e-6)
        levels = ((groups / steps[..., None]).round() + half_range).flatten(-2).to(torch.uint8)
        scales[0, rows] = steps.half()
        packed[0, rows] = levels if half_range == 127 else levels[..., ::2] | levels[..., 1::2] << 4


def q_to_fp16_kv(k_in, k, k_scales, v_in, v, v_scales, batch, offset, width, page_size, lengths, table, bits):
    rows = _cache_rows(offset, width, page_size, lengths, table, storing=False)
    for plain, packed, scales in ((k, k_in, k_scales), (v, v_in, v_scales)):
        half_range, levels = 127 if packed.shape[3] == plain.shape[3] else 7, packed[0, rows]
        levels = levels if half_range == 127 else torch.stack((levels & 15, levels >> 4), -1).flatten(-2)
        groups = (levels.float() - half_range).unflatten(-1, (-1, 32))
        plain[0, rows] = (groups * scales[0, rows].unsqueeze(-1)).flatten(-2).half()


def flash_attn_func(q, k, v, causal=False, softmax_scale=None, window_size=(-1, -1), softcap=0.0):
    assert causal and not softcap
    back = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
    mask = (back >= 0) & ((back <= window_size[0]) | (window_size[0] < 0))
    heads_first = (tensor.float().transpose(1, 2) for tensor in (q, k, v))
    result = torch.nn.functional.scaled_dot_product_attention(*heads_first, mask, scale=softmax_scale, enable_gqa=True)
    return result.transpose(1, 2).half().contiguous()


def flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens, block_table, **options):
    assert cache_seqlens.dtype == block_table.dtype == torch.int32 and k_cache.shape[1] % 256 == 0
    results = []
    for index, length in enumerate(cache_seqlens.tolist()):
        positions = torch.arange(length + (0 if k is None else k.shape[1]))
        place = block_table[index][positions // k_cache.shape[1]].long(), positions % k_cache.shape[1]
        if k is not None:
            new = tuple(part[length:] for part in place)
            k_cache[new], v_cache[new] = k[index], v[index]
        results.append(flash_attn_func(q[index, None], k_cache[place][None], v_cache[place][None], **options))
    return torch.cat(results)


class Cards:
    """Counts what is allocated on each "cuda:N", and keeps it in main memory."""

    def __init__(self, sizes):
        self.sizes, self.used = sizes, [0] * len(sizes)

    def claim(self, card, tensor):
        if self.used[card] + tensor.nbytes > self.sizes[card]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.used[card] += tensor.nbytes
        weakref.finalize(tensor.untyped_storage(), self._free, card, tensor.nbytes)
        tensor.card = card

    def _free(self, card, size):
        self.used[card] -= size


class _Redirect(TorchFunctionMode):
    def __init__(self, cards):
        super().__init__()
        self.cards = cards

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        positional = function is torch.Tensor.to and len(args) > 1
        place = str(args[1] if positional else kwargs.get("device"))
        card = int(place[5:] or 0) if place.startswith("cuda") else None
        if card is not None and positional:
            args = (args[0], "cpu", *args[2:])
        elif card is not None:
            kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        if function is torch.Tensor.half and result is not args[0]:  # a converted weight stays on its card
            card = getattr(args[0], "card", None)
        if card is not None and isinstance(result, torch.Tensor):
            self.cards.claim(card, result)
        return result


def _module(name, *functions, **values):
    module = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    vars(module).update({function.__name__: function for function in functions}, **values)
    return module


KERNELS = _module("exllamav2_ext", stloader_read, rms_norm, rope_, fp16_to_q_kv, q_to_fp16_kv)
FLASH = _module(
    "flash_attn", flash_attn_func, flash_attn_with_kvcache, flash_attn_varlen_func=None, __version__="2.8.3"
)


@contextmanager
def emulated_machine(sizes, generation):
    """Cards of these sizes in bytes. From `generation` 8 (Ampere) on, flash-attn can run on them."""
    cards, start = Cards(sizes), threading.Thread.run

    def run_redirected(thread):
        with _Redirect(cards):  # torch keeps its modes for each thread
            start(thread)

    card = types.SimpleNamespace(major=generation, minor=0, name="Emulated card")
    stand_ins = {
        "device_count": lambda: len(sizes),
        "get_device_properties": lambda index: card,
        "mem_get_info": lambda index: (sizes[index] - cards.used[index], sizes[index]),
        **dict.fromkeys(("synchronize", "empty_cache", "set_device", "set_stream", "Stream"), lambda *_, **__: None),
        **dict.fromkeys(("device", "stream"), lambda *_: nullcontext()),
    }
    sys.modules["exllamav2_ext"] = KERNELS
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(threading.Thread, "run", run_redirected),
        mock.patch.dict("os.environ"),
        _Redirect(cards),
    ):
        yield cards


def mend_device_moves(stack):
    """exllamav2 names cards by bare index in two places, which torch refuses on a machine without any."""
    for name, module in list(sys.modules.items()):
        if name.startswith("exllamav2.") and hasattr(module, "safe_move_tensor"):
            stack.enter_context(mock.patch.object(module, "safe_move_tensor", lambda tensor, *_, **__: tensor))
    linear = sys.modules["exllamav2.linear"].ExLlamaV2Linear
    forward = linear.forward

    def contiguous_only(self, states, *args, **kwargs):
        assert states.is_contiguous()  # torch copes with strides here, but the kernel for EXL2 weights does not
        return forward(self, states, *args, **kwargs)

    stack.enter_context(mock.patch.object(linear, "forward", contiguous_only))
    cpu_only = types.SimpleNamespace(**vars(torch) | {"device": lambda _: "cpu"})
    stack.enter_context(mock.patch("exllamav2.device.torch", cpu_only))


@contextmanager
def emulated_exllamav2(sizes=(4096 * MIB,), flash=False):
    """A machine with exllamav2 and flash-attn installed, whose cards can run the latter only if `flash`."""
    with ExitStack() as stack:
        for module in (FLASH, _module("flash_attn_2_cuda")):
            sys.modules[module.__name__] = module
            stack.callback(sys.modules.pop, module.__name__)
        cards = stack.enter_context(emulated_machine(sizes, 8 if flash else 7))
        threads = torch.get_num_threads()
        import exllamav2.generator  # noqa: F401

        torch.set_num_threads(threads)  # the import sets it to 1
        mend_device_moves(stack)
        yield cards
