"""The site's settings with the sample app. DATABASE_URL chooses the database, as it does for the site."""

import os

# This is set in the environment, so that child processes with other settings modules get it too.
os.environ["REQUIRE_HTTPS"] = "false"

from kafkabus.settings import *  # noqa: F403
from kafkabus.settings import INSTALLED_APPS

# django.contrib.postgres does nothing on SQLite, so both passes can load the same models.
INSTALLED_APPS = [*INSTALLED_APPS, "django.contrib.postgres", "tests.sample", "tests.documents"]

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

# The test client's login() passes no request, which django-axes demands. tests/install covers the lock-out.
AXES_ENABLED = False
