"""The native runtime: one description of a decoder, run on a CPU or a GPU.

`families.py` turns a config.json into a `DecoderSpec`. `forward.py` spells out its forward pass, once, in operations
that each executor implements. `loader.py` reads the tensors that the spec names, in any of the `formats`.
"""
