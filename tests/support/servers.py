"""Private servers for tests."""

import pytest

from scripts.servers import NotInstalled


def installed(server, *arguments):
    """Makes the server, or skips the test if its program is not installed."""
    try:
        return server(*arguments)
    except NotInstalled as error:
        pytest.skip(str(error))
