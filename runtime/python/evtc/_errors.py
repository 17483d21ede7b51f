"""What can go wrong, besides the TypeError or ValueError of a bad argument."""


class CompileError(Exception):
    """evtc refused the program. The message is its own, with the source line and the caret."""

    __module__ = "evtc"


class CompileWarning(UserWarning):
    """A warning or a note from evtc."""

    __module__ = "evtc"


class BuildError(RuntimeError):
    """This machine lacks what evtc needs, or the code could not be built, cached or loaded."""

    __module__ = "evtc"


class LaunchError(RuntimeError):
    """CUDA refused the launch, or the simulator found a hazard."""

    __module__ = "evtc"
