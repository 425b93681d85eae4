import pytest

from scripts.servers import NotInstalled


def installed(server, *arguments):
    try:
        return server(*arguments)
    except NotInstalled as error:
        pytest.skip(str(error))
