"""The two entry points of flash-attn that ExLlamaV2 calls, in torch."""

import torch


def flash_attn_func(q, k, v, causal=False, softmax_scale=None, window_size=(-1, -1), softcap=0.0):
    assert causal
    back = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
    mask = (back >= 0) & ((back <= window_size[0]) | (window_size[0] < 0))
    k, v = (tensor.float().repeat_interleave(q.shape[2] // k.shape[2], dim=2) for tensor in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k) * softmax_scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    weights = scores.masked_fill(~mask, -torch.inf).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v).half().contiguous()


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
