"""From a graph to machine code.

`lowering` runs each op's own NumPy code on `Tensor`s, which write down `statements` instead of
computing. `fusion` gathers those into regions, and a back end such as `cpu` prints them.
"""
