"""The CPU executor.

A kernel is a Python function that writes vector code (`code.py`). LLVM, which comes in the llvmlite wheel, compiles it
for this processor on first use, and the result is kept on disk (`compiler.py`). A whole forward pass is one plan: a
list of kernel calls that all cores work through without returning to Python (`plan.py`).
"""
