"""What release 0.1.0 (commit cbae0d6) promised: programs written for it keep working, and its files open whole.

These tests use only what the release documents, and pass unchanged against it. `recorded/` holds what it answered,
and `stored/` holds files that it wrote. Never edit either to make a test pass. To add a test, copy this folder into a
checkout of that commit, run it there with RECORD_RELEASE=1, and copy `recorded/` back.

Options that need a GPU, bitsandbytes, llama.cpp or Ray are only shown to be known here. The suites of those parts
run them.
"""
