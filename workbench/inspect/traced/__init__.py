"""Pictures and summaries of traced graphs, and of the cached ops that hold them."""
