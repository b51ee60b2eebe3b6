"""The running daemon: its sockets, its processes and its jobs."""
