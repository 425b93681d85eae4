import pytest

from tests.documents.randomly import MASK_KEY


@pytest.fixture(autouse=True)
def mask_key(settings):
    settings.EXCHANGE = {**settings.EXCHANGE, "MASK_KEY": MASK_KEY}
