"""What the service remembers, and the protocol through which it is read."""
