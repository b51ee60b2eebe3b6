"""The milter, the SMTP proxy and spamd, which mark a mail in the same way."""
