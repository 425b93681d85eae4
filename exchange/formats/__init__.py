"""Message formats. The wire form of a value is how the built-in handler writes it in JSON."""
