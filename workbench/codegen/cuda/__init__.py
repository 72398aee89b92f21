"""The back end for GPUs: `nests` shares regions out among threads, and `listing` prints CUDA C.

`launches` walks a program on the host, and `replay` records such a walk as CUDA graphs.
"""
