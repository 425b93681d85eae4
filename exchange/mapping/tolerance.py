"""Faults that the first release accepted. Forms refuse them, but its files and programs have to go on working."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ValidationError

#: The code of such a ValidationError. Raise it last, so that it hides no other check.
TOLERATED = "tolerated"


@contextmanager
def tolerating() -> Iterator[list[str]]:
    """Swallow a ValidationError whose faults are all tolerated. The yielded list gets each as "field: text"."""
    texts: list[str] = []
    try:
        yield texts
    except ValidationError as raised:
        errors = [(name, error) for name, some in raised.update_error_dict({}).items() for error in some]
        if any(error.code != TOLERATED for _, error in errors):
            raise
        texts += [f"{name}: {text}" for name, error in errors for text in error.messages]
