"""An empty state for a test."""

import pytest

from filebell.state.database import open_state
from tests.support.clock import FakeClock


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def state_address(tmp_path):
    return str(tmp_path / "state.db")


@pytest.fixture
async def database(state_address, clock):
    async with open_state(state_address, clock) as opened:
        yield opened
