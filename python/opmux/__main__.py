"""The opmux command, with the packaged plugins and with those in Python."""

import os
import sys

from opmux._command import run_command


def main() -> None:
    sys.exit(run_command(sys.argv[1:]))


if __name__ == "__main__":
    # With -m, Python looks in the working folder first, where a triton.py would hide Triton.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    main()
