"""Runs a build of probes.cu and reads what it prints."""

import subprocess
from dataclasses import dataclass


@dataclass
class Record:
    title: str
    given: bytes
    result: bytes

    @property
    def name(self) -> str:
        return self.title.split()[0]

    @property
    def settings(self) -> dict[str, int]:
        pairs = (word.split("=") for word in self.title.split()[1:])
        return {key: int(value, 0) for key, value in pairs}


def run_probes(program: str) -> tuple[list[Record], str]:
    """The probes that finished, and what stopped the rest, if anything did."""
    run = subprocess.run([program], capture_output=True, text=True, timeout=120)
    *lines, unfinished = run.stdout.split("\n")
    fields = (line.split(" | ") for line in lines)
    records = [Record(title, bytes.fromhex(a), bytes.fromhex(b)) for title, a, b in fields]
    failure = f"{program} stopped in '{unfinished[:120]}': {run.stderr}" if run.returncode else ""
    return records, failure
