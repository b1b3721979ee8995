"""What --rope-scale and --rope-alpha mean, on every backend."""

from dataclasses import dataclass

from ..errors import LoadError


@dataclass(frozen=True)
class RopeScaling:
    """Two ways to stretch rotary position embeddings (RoPE) over a longer context."""

    linear: float  # positions are divided by it
    alpha: float  # NTK-aware: the slowest rotation is divided by it, and the fastest stays

    def theta_factor(self, width: int) -> float:
        """What `alpha` multiplies RoPE's base by, where `width` numbers of each head are rotated."""
        return float(self.alpha ** (width / (width - 2)))

    def check_applies_to(self, kind: str | None) -> None:
        """Refuse a model whose type of RoPE is not "default". None stands for a model without."""
        flag = "--rope-scale" if self.linear != 1 else "--rope-alpha"
        if kind is None:
            raise LoadError(f"{flag} does not apply to this model, which has no RoPE that can be scaled")
        if kind != "default":
            raise LoadError(f"{flag} does not apply to this model, whose RoPE has a scaling of its own ({kind})")
