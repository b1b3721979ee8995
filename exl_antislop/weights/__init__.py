"""EXL2 and GPTQ weights: reading them, writing them, and multiplying by them while they stay packed."""
