"""Short runs: how a continuous bus on PostgreSQL sends a few changes with one round trip to the database."""
