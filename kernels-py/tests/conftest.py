import devices
import pytest
import torch

import kernels_rs


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda")


@pytest.fixture(params=["gpu", "mock_driver"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        return devices.Gpu()
    return request.getfixturevalue("mock_driver")


@pytest.fixture
def mock_driver():
    if not devices.HAS_MOCK_DRIVER:
        pytest.skip("needs the mock driver")
    return devices.MockDriver()


@pytest.fixture
def graph():
    """Bipartite and unsorted, with a parallel edge, an empty row and a source without edges."""
    return kernels_rs.Graph([3, 0, 1, 0, 3, 1, 0], [2, 0, 2, 2, 0, 3, 0], 5, 4)
