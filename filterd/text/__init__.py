"""From the bytes of a mail or an SMS to text, and from text to terms.

No I/O but for the word list and the fold table.
"""
