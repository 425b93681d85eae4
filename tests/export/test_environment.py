"""The deployment check for the environment's name."""

import pytest
from django.core.checks import run_checks


@pytest.mark.parametrize(("name", "warnings"), [("", 1), ("production", 0)])
def test_check_deploy_warns_of_an_environment_without_a_name(db, settings, name, warnings):
    settings.EXCHANGE = {"ENVIRONMENT": name}
    found = run_checks(tags=["exchange"], include_deployment_checks=True)
    assert [message.id for message in found].count("exchange.W001") == warnings
