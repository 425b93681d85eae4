"""Tables that have no Django model. Each gets one at run time, so that the rest of the app sees only models."""
