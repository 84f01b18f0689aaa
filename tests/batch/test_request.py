from pathlib import Path

import pytest

from fcmseg.batch.request import default_budget


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "2000"}),
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": "2000"}),
    ],
)
def test_the_default_is_half_of_the_containers_limit(tmp_path, membership, limits):
    unlimited = default_budget(tmp_path)
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert default_budget(tmp_path) == 1000 < unlimited
