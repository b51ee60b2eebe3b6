"""filterd's speed and memory beside its peers'. docs/speed.md has the method and the figures."""
