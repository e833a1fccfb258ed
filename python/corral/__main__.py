"""The `corral` command: the packaged program, with this interpreter for Python trials."""

import os
import sys

from ._package import PROGRAM, announce_environment


def main() -> None:
    announce_environment()
    os.execv(PROGRAM, ["corral", *sys.argv[1:]])


if __name__ == "__main__":
    main()
