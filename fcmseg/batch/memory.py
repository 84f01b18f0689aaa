"""How much memory a run may use."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fcmseg.errors import OptionError

PREFIXES = "KMGT"


def parse_size(text: str) -> int:
    """Bytes in a size such as 300MB, 2G or 1.5GiB."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])(I)?)?B?", text.strip().upper())
    if found:
        number, prefix, binary = found.groups()
        power = PREFIXES.index(prefix) + 1 if prefix else 0
        if size := int(float(number) * (1024 if binary else 1000) ** power):
            return size
    raise OptionError(f"--memory must be a size such as 500MB or 2GB, not {text!r}.")


def default_budget(root: Path = Path("/")) -> int:
    """Half of what the machine, or the container that this runs in, allows."""
    physical: int = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_control_group_limits(root)]) // 2


def _control_group_limits(root: Path) -> Iterator[int]:
    """The limits on this process's group and on each group above it, in either cgroup version."""
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(name.lstrip("/"))
        for level in group, *group.parents:
            if (limit := _text(mount / controllers / level / file).strip()).isdigit():
                yield int(limit)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
