"""Usage: python -m host MODULE.FUNCTION JSON. Calls it with those arguments and prints its result."""

import json
import sys

import django
from django.utils.module_loading import import_string

django.setup()
arguments, options = json.loads(sys.argv[2])
json.dump(import_string(f"host.{sys.argv[1]}")(*arguments, **options), sys.stdout, default=str)
