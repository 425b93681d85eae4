"""What the first release has left in django-q2's queue can still be loaded."""

import pickle

from exchange.handlers import NULL

# The first release's pickle.dumps({"h": NULL}, protocol=0). A helper's task holds such headers.
HEADERS = b"(dp0\nVh\np1\ncexchange.changes\nNull\np2\n(VNULL\np3\ntp4\nRp5\ns."


def test_a_null_header_in_a_queued_task_is_unpickled():
    assert pickle.loads(HEADERS)["h"] is NULL
