"""Attached files: what each one is, and what it says and holds.

`sandbox` is the way in, and `kinds` and `jscript` run beside it. The other modules call native
parsers, so they run only in the sandbox's child process.
"""
