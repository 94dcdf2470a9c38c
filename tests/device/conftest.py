import pytest


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A test that takes only this, in a file that does not import pytest, also runs in `make gpu-check`."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"
