"""Arrays, ops, tapes and the backward engine. docs/architecture.md is the map."""
