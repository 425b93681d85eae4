"""`python -m kafkabus`."""

from kafkabus.cli import main

if __name__ == "__main__":
    main()
