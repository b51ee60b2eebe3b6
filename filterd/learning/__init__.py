"""Teaching and forgetting examples, fitting them, and keeping each process's model current."""
