"""From the bytes of a mail or an SMS to text, and from text to terms.

The only I/O is loading tables and word lists, and talking to the process that reads attachments.
"""
