"""Graphs: programs as data. Tracing makes them, and rewrites improve them."""
