"""What the sinks write, and how fast, on real servers."""
