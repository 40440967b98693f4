import os

import pytest

from localservers import environment

# Some SDKs read their settings at import, so this comes before any test module is loaded.
environment.isolate(os.environ)

pytest_plugins = ["tests.support.loopback", "tests.support.servers"]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
