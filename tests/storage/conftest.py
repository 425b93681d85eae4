from tests.admin.conftest import bus, cluster  # noqa: F401
