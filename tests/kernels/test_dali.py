"""The tests of every back end, run on DALI's operators, and what is peculiar to them."""

import pytest

from tests.kernels.runners import Runner
from tests.kernels.test_frames import *  # noqa: F403
from tests.kernels.test_mixing import *  # noqa: F403
from tests.kernels.test_ops import *  # noqa: F403
from tests.kernels.test_plans import *  # noqa: F403


@pytest.fixture
def runner(extra, device):
    extra("nvidia.dali")
    return Runner("dali", device)
