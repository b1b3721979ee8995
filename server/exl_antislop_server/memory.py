"""Hands freed memory back to the system."""

import ctypes
import gc
import platform


def give_back_memory() -> None:
    """Reference cycles hold a closed model's tensors. glibc then keeps their pages, unless it is told otherwise."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
