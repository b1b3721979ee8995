"""Rounds a matrix to EXL2's tensors, from its weights alone."""

import torch

GROUP = 32  # inputs that share a scale
_CODES = 16
_WEIGHTS_AT_ONCE = 2**18  # few enough for the search to stay in the processor's cache
_CODES_TRIED = (-1, 0, 1)  # around the code that just covers a group's range
_SMALLEST_STEP = 2**-24  # float16's


def round_to_exl2(weights: torch.Tensor, bits: int) -> dict[str, torch.Tensor]:
    """The tensors for a linear layer's (outputs, inputs) weights, named without their prefix.

    `inputs` must be a multiple of GROUP. Outputs are padded to a multiple of 32.
    """
    outputs, inputs = weights.shape
    width = outputs + -outputs % 32
    # Inputs with large weights go together, so that they do not coarsen the scales of the others.
    sizes = sum(part.float().square().sum(0) for part in weights.split(_WEIGHTS_AT_ONCE // inputs + 1))
    order = torch.argsort(torch.as_tensor(sizes), descending=True, stable=True)
    by_input = weights.T.contiguous()

    words, codes, largest_scales = [], [], []
    for rows in order.split(GROUP * max(1, _WEIGHTS_AT_ONCE // (GROUP * width))):
        groups = torch.nn.functional.pad(by_input[rows].float(), (0, width - outputs)).view(-1, GROUP, width)
        largest, group_codes, levels = _round_groups(groups, bits)
        words.append(_pack(levels, bits))
        codes.append(_pack(group_codes.view(-1, 8, 1), 4).view(len(groups), -1))
        largest_scales.append(largest)

    first_words = torch.arange(inputs // GROUP) * bits
    return {
        "q_weight": torch.cat(words).view(-1, width),
        "q_scale": torch.cat(codes),
        "q_scale_max": torch.cat(largest_scales),
        "q_groups": torch.stack((torch.full_like(first_words, bits), first_words), 1).flatten().short(),
        "q_invperm": torch.argsort(order).int(),
    }


def _round_groups(groups: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For (groups, GROUP, outputs) weights: each group's largest scale, each column's code, and each weight's level.

    A smaller scale clips a column's largest weights and rounds the rest better, so several are tried. An error
    in a large weight counts for more, since a model depends most on those.
    """
    middle = 2 ** (bits - 1)
    covering = torch.maximum(groups.amax(1) / (middle - 1), groups.amin(1) / -middle)
    steps = (covering.amax(1, keepdim=True) / _CODES**2).half().clamp(min=_SMALLEST_STEP)
    nearest_roots = (covering / steps).sqrt().round()
    importance = groups.square()
    importance += importance.mean(1, keepdim=True)

    def scales_of(roots: torch.Tensor) -> torch.Tensor:
        return (roots.square().half() * steps).float()[:, None]  # in float16, as the readers have it

    def levels_at(scales: torch.Tensor) -> torch.Tensor:
        return (groups / scales).round_().clamp_(-middle, middle - 1)

    best_roots, least_errors = nearest_roots, torch.full_like(covering, torch.inf)
    for change in _CODES_TRIED:
        roots = (nearest_roots + change).clamp(1, _CODES)
        scales = scales_of(roots)
        errors = levels_at(scales).mul_(scales).sub_(groups).square_().mul_(importance).sum(1)
        best_roots = torch.where(errors < least_errors, roots, best_roots)
        least_errors = torch.minimum(errors, least_errors)
    levels = levels_at(scales_of(best_roots)) + middle
    return steps[:, 0] * _CODES**2, best_roots.int() - 1, levels.int()


def _pack(levels: torch.Tensor, bits: int) -> torch.Tensor:
    """(groups, rows, columns) numbers as (groups, words, columns): a little-endian stream of bits down each column."""
    count, rows, columns = levels.shape
    words = torch.zeros((count, rows * bits // 32, columns), dtype=torch.int32)
    for row in range(rows):
        word, shift = divmod(row * bits, 32)
        words[:, word] |= levels[:, row] << shift
        if shift + bits > 32:
            words[:, word + 1] |= levels[:, row] >> (32 - shift)
    return words
