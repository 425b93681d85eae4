"""Change capture: installs the triggers that sources need, and registers changed objects in the queue."""
