"""Runs the compiler."""

import subprocess
from dataclasses import dataclass

from evtc._errors import CompileError
from evtc._requirements import PREFIX, check_glibc

EVTC = PREFIX / "bin" / "evtc"


@dataclass(frozen=True)
class Program:
    """A source as it was when read, so that editing its file cannot change a later variant."""

    source: bytes
    file_name: str
    options: tuple[str, ...]

    def translate(self, *arguments: str) -> tuple[str, str]:
        """What evtc printed, and its warnings and notes."""
        check_glibc()
        command = [str(EVTC), *arguments, *self.options, "-"]
        result = subprocess.run(command, input=self.source, capture_output=True, check=False)
        lines = result.stderr.decode(errors="replace").rstrip("\n").split("\n")
        messages = "\n".join(
            self.file_name + line.removeprefix("<stdin>") if line.startswith("<stdin>:") else line
            for line in lines
        )
        if result.returncode:
            raise CompileError(messages or f"evtc ended with status {result.returncode}")
        return result.stdout.decode(errors="replace"), messages
