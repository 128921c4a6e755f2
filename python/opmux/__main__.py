"""The opmux command, with the packaged plugins and with those in Python."""

import sys

from opmux._command import run_command


def main() -> None:
    sys.exit(run_command(sys.argv[1:]))


if __name__ == "__main__":
    main()
