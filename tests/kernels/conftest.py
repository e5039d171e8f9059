import pytest

from tests.kernels.runners import RUNNERS


@pytest.fixture(params=RUNNERS)
def runner(request):
    return request.param
