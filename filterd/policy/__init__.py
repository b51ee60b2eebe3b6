"""What is to be done with a message, for each recipient. No I/O."""
