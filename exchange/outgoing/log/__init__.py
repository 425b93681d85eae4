"""The change log: every committed change, in order for each key."""
