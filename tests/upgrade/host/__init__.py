"""A host's app, which runs on the first release and on this checkout. It is installed as `host`."""
