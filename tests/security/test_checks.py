"""The system checks of the security settings."""

import pytest

from exchange import checks

pytestmark = pytest.mark.once

GOOD_QUEUE = {"orm": "default", "timeout": 3600, "retry": 3660, "catch_up": False}


def found():
    return [message.id.removeprefix("exchange.") for message in checks.check_setup()]


def test_the_site_passes():
    assert found() == []


@pytest.mark.parametrize(
    ("exchange", "code"),
    [
        ({"ENVIROMENT": "x"}, "E001"),
        (["ENVIRONMENT"], "E002"),
        ({"ALLOWED_MODELS": "shop.*"}, "E002"),
        ({"KAFKA": "debug=all"}, "E002"),
        ({"SECRET_KEYS": "k" * 40}, "E002"),
        ({"SECRET_KEYS": ["short"]}, "E002"),
        ({"CONFIGURATION_FILE": True}, "E002"),
        ({"READ_ONLY_CONFIGURATION": "false"}, "E002"),
        ({"DOWNLOAD_LIMIT": 0}, "E002"),
        ({"KAFKA": {"acks": 1}}, "E005"),
        ({"KAFKA": {"sasl.password": "x"}}, "W002"),
        ({"KAFKA": {"oauth_cb": print}}, "W002"),
        ({"CONFIGURATION_FILE": "no-such-file.json"}, "W003"),
    ],
)
def test_a_wrong_option(settings, exchange, code):
    settings.EXCHANGE = exchange

    assert found() == [code]


@pytest.mark.parametrize(
    ("queue", "codes"),
    [
        ({}, ["W004", "W005", "W007"]),
        (GOOD_QUEUE | {"retry": 3600}, ["W005"]),
        (GOOD_QUEUE | {"timeout": 60, "retry": 120}, ["W006"]),
        (GOOD_QUEUE | {"timeout": None}, []),
    ],
)
def test_a_harmful_queue(settings, monkeypatch, queue, codes):
    monkeypatch.setattr(checks, "find_spec", lambda name: None)
    settings.Q_CLUSTER = queue

    assert found() == codes
