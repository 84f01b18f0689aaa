import pytest

from fcmseg.backends import choose_backend
from fcmseg.backends.cpu import CpuBackend, instruction_sets
from fcmseg.threads import Threads


@pytest.fixture(params=[*instruction_sets(), "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        return choose_backend("cuda", 2)
    return CpuBackend(Threads(2), request.param)
