"""The CPU kernels.

A kernel is a Python function that writes vector code (`code.py`). LLVM, which comes in the llvmlite wheel, compiles it
for this processor on first use (`kernels.py`). A plan is a list of kernel calls that all cores work through without
returning to Python (`plans.py`).
"""
