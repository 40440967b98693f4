"""Chromium, driven by Playwright."""

import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from localservers import ServerUnavailable, programs
from tests.support.commands import PATIENCE

# The browser's own errands are turned off, and no name resolves.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE * 500)


@contextmanager
def chromium():
    """Without one, a skip, or in CI a failure."""
    try:
        program = programs.chromium()
    except ServerUnavailable as error:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"Chromium is not available: {error}")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser
