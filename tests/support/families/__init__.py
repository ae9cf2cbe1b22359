"""Tiny models, a file for each family. tiny_models gathers each file's VARIANTS, and its REPEATABLE if it has one."""

from support import tiny_models  # noqa: F401 (it imports the files here, so it must be the first to start)
