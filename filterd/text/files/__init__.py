"""Attached files: what each one is, and what it says and holds.

Callers use `sandbox`, which runs in their own process, as `kinds` and `jscript` do. The other
modules call native parsers, so they run only in the sandbox's child process.
"""
