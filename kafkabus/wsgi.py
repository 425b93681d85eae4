"""The WSGI application, for gunicorn or another server."""

import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kafkabus.settings")
# A site behind a real server is production, even from a checkout.
os.environ["DEBUG"] = os.environ.get("DEBUG") or "false"

application = get_wsgi_application()
