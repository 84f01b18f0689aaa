"""Runs a command on the stand-in: python -m tests.standin fcmseg info"""

import os
import sys

from tests import standin

if len(sys.argv) < 2:
    sys.exit("Usage: python -m tests.standin COMMAND [ARGUMENT...]")
if reason := standin.obstacle():
    sys.exit(f"The stand-in cannot run: {reason}.")
standin.activate()
os.execvp(sys.argv[1], sys.argv[1:])
