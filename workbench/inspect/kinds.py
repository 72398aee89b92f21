"""Tells apart the things that can be drawn, without importing the parts that define them."""


def is_cached_op(shown: object) -> bool:
    return hasattr(shown, "optimized_graph")


def is_traced(shown: object) -> bool:
    """Whether it is a cached op or a `Graph`, whose nodes have shapes but no values."""
    return is_cached_op(shown) or hasattr(shown, "regions")
