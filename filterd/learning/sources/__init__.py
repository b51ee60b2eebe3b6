"""People's files as messages and examples: tables, mail stores, and text with a message a line.

A file that cannot be read in exactly one way raises `InputError`, which names the file and the
line. Nothing here writes to the store.
"""
