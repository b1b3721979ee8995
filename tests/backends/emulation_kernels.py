"""ExLlamaV2's CUDA kernels, in torch. Each has the name and the arguments of the real one, and its known faults.

An absent tensor comes as one on the "meta" device. Where the real kernels return a pointer, these return an object.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tests.exl2_folders import decode_exl2, decode_gptq, pack_rows, unpack_rows

NO_ROPE, NEOX = 0, 2


def _optional(tensor):
    return None if tensor.is_meta else tensor.float()


def _rows(tensor):
    assert tensor.is_contiguous()  # the real kernels take a bare pointer
    return tensor.view(-1, tensor.shape[-1])


def _normalise(x, weight, bias, epsilon, is_rms):
    x = x.float()
    if not is_rms:
        x = x - x.mean(-1, keepdim=True)
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * weight.float()
    return x if bias is None else x + bias


def stloader_read(filename, offset, size, target):
    target.view(-1).view(torch.uint8).copy_(torch.from_numpy(np.fromfile(filename, np.uint8, size, offset=offset)))


def rms_norm(x, weight, out, epsilon):
    out.copy_(_normalise(_rows(x), weight, None, epsilon, is_rms=True))


def layer_norm(x, weight, bias, out, epsilon):
    out.copy_(_normalise(_rows(x), weight, _optional(bias), epsilon, is_rms=False))


def head_norm(x, weight, bias, out, epsilon, is_rms):
    out.copy_(_normalise(x, weight, _optional(bias), epsilon, is_rms))


def softcap_(x, cap):
    x.copy_(cap * torch.tanh(x.float() / cap))


def rope_(x, sin, cos, past_len, heads, head_dim, offsets, neox):
    positions = past_len + torch.arange(x.shape[1]) + (0 if offsets.is_meta else offsets[:, None])
    sin, cos = (table[0, 0][positions].unsqueeze(-2) for table in (sin, cos))
    rotated = x[..., : sin.shape[-1]]
    if neox:
        first, second = rotated.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-rotated[..., 1::2], rotated[..., 0::2]), -1).flatten(-2)
    rotated.copy_(rotated * cos + turned * sin)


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


@dataclass
class QMatrix:
    weights: torch.Tensor
    bias: torch.Tensor | None

    def times(self, x):
        assert x.dtype == torch.float16
        product = _rows(x).float() @ self.weights
        return (product if self.bias is None else product + self.bias).half()


def make_group_map(q_groups, words):
    return torch.zeros(1, dtype=torch.int16)  # only the real kernels need it


def make_q_matrix(words, perm, invperm, codes, steps, groups, _, zeros, scales, g_idx, bias, temp_dq, max_dq_rows):
    if zeros.is_meta:
        layer = {"q_weight": words, "q_scale": codes, "q_scale_max": steps * 256, "q_groups": groups}
        layer = {name: tensor.numpy() for name, tensor in layer.items()}
        weights = decode_exl2(layer | {"q_invperm": slice(None) if invperm.is_meta else invperm.numpy()})
    else:
        layer = {"qweight": words, "qzeros": zeros, "scales": scales, "g_idx": g_idx}
        weights = decode_gptq({name: tensor.numpy() for name, tensor in layer.items() if not tensor.is_meta})
    inputs, outputs = weights.shape
    assert temp_dq.is_meta or len(temp_dq) >= outputs * min(max_dq_rows, inputs), "Insufficient size of temp_dq buffer"
    return QMatrix(torch.from_numpy(weights).float(), _optional(bias))


def gemm_half_q_half(x, matrix, out, force_cuda):
    out.copy_(matrix.times(x))


def tensor_remap(words, order):
    words.copy_(words[:, order.long()])


def tensor_remap_4bit(words, order):
    words.copy_(torch.from_numpy(pack_rows(unpack_rows(words.numpy())[:, order.numpy()])))


@dataclass
class Norm:
    weight: torch.Tensor
    bias: torch.Tensor
    is_rms: bool
    epsilon: float

    def of(self, x):
        if self.weight.is_meta:
            return x
        return _normalise(x, self.weight, _optional(self.bias), self.epsilon, self.is_rms).half()


def _add_or_set(x, result, has_residual):
    _rows(x).copy_(_rows(x) + result if has_residual else result)


def _activate(x, is_gelu):
    return functional.gelu(x, approximate="tanh") if is_gelu else functional.silu(x)


class _Adaptable:
    def set_loras(self, *tensors):
        """For each matrix in turn come its A and its B tensors, by adapter. The result is the highest rank."""
        self.loras = dict(zip(map(id, self.matrices), zip(tensors[::2], tensors[1::2], strict=True), strict=True))
        return max((a.shape[-1] for by_adapter in tensors[::2] for a in by_adapter.values()), default=0)

    def adapted(self, matrix, x, loras, lora_temp):
        """What the adapters add to a product."""
        total = 0
        for lora in loras:
            a, b = (by_adapter.get(lora) for by_adapter in self.loras[id(matrix)])
            if a is not None:
                assert a.dtype == b.dtype == torch.half and len(_rows(x)) * a.shape[-1] <= len(lora_temp)
                total = total + (_rows(x).float() @ _rows(a).float() @ _rows(b).float()).half()
        return total


class QAttn(_Adaptable):
    def __init__(
        self, norm, norm_bias, is_rms, head_norm_is_rms, epsilon, q_proj, k_proj, v_proj, o_proj, temp_state, temp_dq,
        max_rows, hidden_size, heads, key_heads, head_dim, max_seq_len, has_residual, rope_style, rope_width,
        q_norm, k_norm, post_norm, post_norm_bias, residual_fp32, use_graphs,
    ):  # fmt: skip
        self.norm, self.post_norm = (
            Norm(norm, norm_bias, is_rms, epsilon),
            Norm(post_norm, post_norm_bias, is_rms, epsilon),
        )
        no_bias = torch.empty(0, device="meta")
        self.head_norms = [Norm(weight, no_bias, head_norm_is_rms, epsilon) for weight in (q_norm, k_norm)]
        self.projections, self.o_proj = (q_proj, k_proj, v_proj), o_proj
        self.matrices = (q_proj, k_proj, v_proj, o_proj)
        self.max_rows, self.head_dim, self.has_residual = max_rows, head_dim, has_residual
        self.rope_style, self.rope_width = rope_style, rope_width

    def project(self, x, batch, length, past_len, offsets, q, k, v, sin, cos, loras, lora_temp):
        assert batch * length <= self.max_rows
        for out, matrix in zip((q, k, v), self.projections, strict=True):
            normed = self.norm.of(x)
            out.view(batch * length, -1).copy_(matrix.times(normed) + self.adapted(matrix, normed, loras, lora_temp))
        for out, norm in zip((q, k), self.head_norms, strict=True):
            heads = out.view(batch, length, -1, self.head_dim)
            heads.copy_(norm.of(heads))
            if self.rope_style != NO_ROPE:
                assert sin.shape[-1] == self.rope_width
                rope_(heads, sin, cos, past_len, heads.shape[2], self.head_dim, offsets, self.rope_style == NEOX)

    def finish(self, x, attended, batch, length, loras, lora_temp):
        _add_or_set(x, self.post_norm.of(self.o_proj.times(attended)), self.has_residual)
        _rows(x).add_(self.adapted(self.o_proj, attended, loras, lora_temp))  # after any norm, as the real one does


class QMlp(_Adaptable):
    def __init__(
        self, norm, norm_bias, is_rms, epsilon, gate, up, down, temp_state, temp_a, temp_b, temp_dq, max_rows, is_gelu,
        has_residual, post_norm, post_norm_bias, residual_fp32, use_graphs,
    ):  # fmt: skip
        self.norm, self.post_norm = (
            Norm(norm, norm_bias, is_rms, epsilon),
            Norm(post_norm, post_norm_bias, is_rms, epsilon),
        )
        self.gate, self.up, self.down = self.matrices = gate, up, down
        self.max_rows, self.is_gelu, self.has_residual = max_rows, is_gelu, has_residual

    def forward(self, x, loras, lora_temp):
        assert len(_rows(x)) <= self.max_rows
        normed = self.norm.of(x)
        inner = self.up.times(normed) + self.adapted(self.up, normed, loras, lora_temp)
        if self.gate:
            inner = inner * _activate(
                self.gate.times(normed) + self.adapted(self.gate, normed, loras, lora_temp), self.is_gelu
            )
        else:
            inner = _activate(inner, self.is_gelu)
        _add_or_set(x, self.post_norm.of(self.down.times(inner)), self.has_residual)
        _rows(x).add_(self.adapted(self.down, inner, loras, lora_temp))


class QMoeMlp:
    def __init__(
        self, norm, norm_bias, is_rms, epsilon, router, experts, experts_per_token, gates, downs, ups, temp_state,
        temp_gathered, temp_a, temp_b, temp_logits, temp_dq, max_rows, is_gelu,
    ):  # fmt: skip
        self.norm, self.router, self.is_gelu = Norm(norm, norm_bias, is_rms, epsilon), router, is_gelu
        self.gates, self.ups, self.downs, self.experts_per_token = gates, ups, downs, experts_per_token

    def forward(self, x):
        assert len(x) <= 4
        normed = self.norm.of(x)
        logits = normed.float() @ self.router.float().T
        best = logits.topk(self.experts_per_token)
        shares = torch.zeros_like(logits).scatter(1, best.indices, best.values.softmax(-1))
        chosen = best.indices[0] if len(self.gates) == 128 else best.indices.unique()  # with 128, only row 0 is asked
        for expert in chosen.tolist():
            inner = _activate(self.gates[expert].times(normed), self.is_gelu) * self.ups[expert].times(normed)
            x += self.downs[expert].times(inner) * shares[:, expert, None]


make_q_attn, q_attn_forward_1, q_attn_forward_2 = QAttn, QAttn.project, QAttn.finish
make_q_mlp, q_mlp_forward_ = QMlp, QMlp.forward
make_q_moe_mlp, q_moe_mlp_forward_ = QMoeMlp, QMoeMlp.forward
q_attn_set_loras = q_mlp_set_loras = _Adaptable.set_loras
free_q_matrix = free_q_attn = free_q_mlp = free_q_moe_mlp = lambda handle: None
