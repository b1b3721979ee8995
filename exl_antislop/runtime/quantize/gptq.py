"""GPTQ: inputs are rounded in turn, and each one's error is made up for by the inputs that are correlated with it."""

from collections.abc import Sequence

import torch

from .rounding import GROUP, Feedback, by_input, pack, round_groups

_TOKENS_AT_ONCE = 2048  # products of bfloat16 are rounded to it, so they are summed in pieces
_BLOCK = 512  # inputs
_MIN_DAMPING = 0.25  # other text has other correlations
_DAMPING_FOR_FEW_TOKENS = 0.6  # more, for each input that there is to a token


class Hessian:
    """The covariance of a projection's inputs, as (1 + U) D (1 + U)ᵀ, with the inputs in the order of rounding.

    U is strictly upper triangular, and says where errors go. D is what remains of an input that later ones cannot
    stand in for, so its error costs that much.
    """

    def __init__(self, x: torch.Tensor) -> None:
        """`x` is (tokens, inputs). The most active inputs go first, so that the others can make up for them."""
        activity = sum(tokens.float().square().sum(0) for tokens in x.split(256))
        self.order = order = torch.as_tensor(activity).cpu().argsort(descending=True, stable=True)
        covariance = _lower_covariance(x, order.flip(0).to(x.device))
        variances = covariance.diagonal().clone()
        variances += variances.median().clamp(min=1e-6) / 10  # an input that the text left idle still counts
        # Correlations that few tokens show are largely chance, and damping discounts them.
        damping = _MIN_DAMPING + _DAMPING_FOR_FEW_TOKENS * len(order) / max(len(x), 1)
        for attempt in range(8):
            covariance.diagonal().copy_(variances * (1 + damping * 4**attempt))
            factor, failed = torch.linalg.cholesky_ex(covariance)
            if not failed:
                break
        else:
            raise OverflowError
        roots = factor.diagonal().clone()
        self.shares = factor.div_(roots).T.to(x.dtype).flip(0, 1)  # (1 + U)ᵀ
        self.costs = roots.square().flip(0).cpu()
        self.remaining = self.costs / covariance.diagonal().flip(0).cpu()  # the part of each input's error


def _lower_covariance(x: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    covariance = torch.zeros(len(order), len(order), device=x.device)
    for tokens in x.split(_TOKENS_AT_ONCE):
        rows = by_input(tokens).index_select(0, order)
        for end in range(_BLOCK, len(order) + _BLOCK, _BLOCK):
            covariance[end - _BLOCK : end, :end] += rows[end - _BLOCK : end] @ rows[:end].T
    return covariance


def round_with_feedback(
    weights: torch.Tensor, hessian: Hessian, widths: Sequence[int]
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """EXL2's tensors for (outputs, inputs) weights, with a width for each group; and the rounded weights.

    The large products run on the Hessian's device, and the search in each group on the CPU.
    """
    shares, rows = hessian.shares, by_input(weights).index_select(0, hessian.order)
    errors = shares.new_empty(rows.shape)
    parts = []
    for block in range(0, len(rows), _BLOCK):
        from_earlier_blocks = shares[block : block + _BLOCK, :block] @ errors[:block]
        for first in range(block, min(block + _BLOCK, len(rows)), GROUP):
            group = slice(first, first + GROUP)
            moves = from_earlier_blocks[first - block :][:GROUP].addmm(shares[group, block:first], errors[block:first])
            own, within = rows[group].float(), shares[group, group].float().cpu().contiguous()
            feedback = Feedback(own + moves.cpu(), within, hessian.costs[group], torch.empty_like(own))
            parts.append(round_groups(hessian.order[group], own, widths[first // GROUP], feedback))
            errors[group] = feedback.errors
    rounded = errors.neg_().add_(rows.to(errors.device)).index_select(0, hessian.order.argsort().to(errors.device))
    return pack(parts), rounded[:, : len(weights)].T
