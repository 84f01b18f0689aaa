import pytest

from fcmseg.backends import choose_backend
from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.threads import Threads


@pytest.fixture(params=[*instruction_sets(), "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        return choose_backend("cuda", 2)
    return CpuBackend(Threads(2), request.param)
