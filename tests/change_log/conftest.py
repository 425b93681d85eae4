from tests.change_log.logs import make_log  # noqa: F401
from tests.formats.conftest import make_model  # noqa: F401
