"""From the bytes of a mail to the `Document` that its reader sees."""
