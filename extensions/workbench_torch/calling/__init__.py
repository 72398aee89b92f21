"""Calling Torch on workbench arrays."""
