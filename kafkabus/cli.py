"""The `kafkabus` command, which is also `manage.py`."""

import os
import sys

from django.core.management import ManagementUtility


def main() -> None:
    if sys.argv[1:2] == ["demo"]:
        # The shop, and with it the command, is installed only under these settings.
        os.environ["DJANGO_SETTINGS_MODULE"] = "kafkabus.demo.settings"
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kafkabus.settings")
    utility = ManagementUtility(sys.argv)
    try:
        utility.execute()
    except Exception:
        # Django ignores broken settings so that `help` works. Other commands then fail with an unrelated error.
        if utility.settings_exception:
            sys.exit(str(utility.settings_exception))
        raise
