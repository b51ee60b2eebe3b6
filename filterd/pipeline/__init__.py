"""The one path of every message through the daemon."""
