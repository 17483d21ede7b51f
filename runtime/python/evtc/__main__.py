"""The evtc command, which must run from beside its runtimes."""

import os
import signal
import sys

from evtc._errors import BuildError
from evtc._program import EVTC
from evtc._requirements import check_glibc


def main() -> None:
    try:
        check_glibc()
    except BuildError as problem:
        sys.exit(f"evtc: error: {problem}")
    # Python ignores it, and a program that it starts would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(EVTC, ["evtc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
