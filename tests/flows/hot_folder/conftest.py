from functools import partial

import pytest

from tests.support.hot_folders import open_hot_shop


@pytest.fixture
def hot(database, tmp_path, store):
    return partial(open_hot_shop, database, tmp_path, store)
