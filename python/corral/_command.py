"""The command line with Python in the driver, which a study's own searcher or policy needs.

The packaged program replaces itself by this when it meets such a study.
"""

import signal
import sys

from . import _core
from ._package import PROGRAM, announce_environment


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python could not act on it in time.
    announce_environment()
    _core.become_driver(PROGRAM)
    sys.exit(_core.command_line(["corral", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
