"""The GPU executor, in Triton. Importing any of its modules imports torch and Triton.

A row's result does not depend on what else is in the pass. So steps and prompts use the same kernels, and each long sum
is cut at fixed places and added up in a fixed order. A step gives each piece to a program of its own, since it has few
rows to keep the GPU busy, and the last program to arrive adds them up. In a prompt, one program goes through them all.
"""
