"""EXL2, GPTQ and FP16 weights on a CUDA card, through ExLlamaV2."""
