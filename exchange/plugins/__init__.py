"""What a project's own handlers and serdes are built on: their registry, and the arguments of their hooks."""
