"""The mutation test: mutate.py EVTC WORK_DIRECTORY [KERNEL.evt]...

Weakens the synchronisation of each kernel, one call at a time (mutants.h), and fails unless the
simulator reports every mutant and no original. A kernel's comments steer the test:

    # evtc OPTIONS                  for the compiler
    # run: SIZES                    one such line must reach each call, and one expose each mutant
    # redundant: N of CALL, REASON  exactly N mutants of CALL survive, since it is not needed there
"""

import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent

SPEED_ONLY = {
    "prefetch_map": "it only warms the cache of tensor maps",
    "registers_acquire": "without it, ptxas spills what does not fit a thread's first share",
}

# Wider than mutants.h on purpose: a new primitive that it cannot weaken shows up as never reached.
SYNCHRONISING_CALL = re.compile(
    r"\b(sync_\w+|mbar_\w+|fence_\w+|\w+_(?:fence|commit|wait)|registers_\w+|EVT_PIN"
    r"|store_remote|\w+_mark|wait_\w+|tma_(?:load|multicast)_\w+)\(.*;"
)


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)


def check_call(*command: str | Path, **environment: str) -> None:
    run = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    if run.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{run.stdout}{run.stderr}")


def run_mutants(evtc: str, kernel: Path, source: Path) -> list[list[str]]:
    """The log's entries: verdict, line, change, call, and the report's title."""
    options = " ".join(re.findall(r"^# evtc (.*)", kernel.read_text(), re.MULTILINE)).split()
    check_call(evtc, kernel, *options, "-o", source)
    text = re.sub(r'["<]evt_kernel.h[">]', lambda _: f'"{HERE}/mutants.h"', source.read_text())
    source.write_text(text)
    log = source.with_suffix(".log")
    log.write_text("")
    for sizes in re.findall(r"^# run: (.*)", kernel.read_text(), re.MULTILINE):
        arguments = ("run", kernel, *options, "--on", "sim", "--cu", source, *sizes.split())
        # One cluster takes every tile, so that even small sizes reuse each buffer.
        check_call(evtc, *arguments, MUTATION_LOG=str(log), EVT_SIM_SMS="1", EVT_SIM_CHECK="1")
    return [entry.split(maxsplit=4) for entry in log.read_text().splitlines()]


def unreached_calls(source: Path, reached: set[int]) -> list[str]:
    lines = source.read_text().splitlines()
    return [
        f"{source}:{number}: no size reaches: {line.strip()}"
        for number, line in enumerate(lines, 1)
        if number not in reached and SYNCHRONISING_CALL.search(line.split("//")[0])
    ]


def redundant_mutants(kernel: Path) -> Counter[str]:
    found = re.findall(r"^# redundant: (\d+) of (\w+),", kernel.read_text(), re.MULTILINE)
    return Counter({call: int(count) for count, call in found})


def judge(evtc: str, work: Path, kernel: Path) -> Outcome:
    source = work / f"{kernel.stem}.cu"
    entries = run_mutants(evtc, kernel, source)
    last_verdicts = {
        (int(line), change, call): verdict for verdict, line, change, call, _ in entries
    }
    outcome = Outcome(failures=unreached_calls(source, {line for line, _, _ in last_verdicts}))
    redundant = redundant_mutants(kernel)
    for (line, change, call), verdict in last_verdicts.items():
        if verdict == "reported":
            outcome.counts[verdict] += 1
        elif call in SPEED_ONLY:
            outcome.counts[call] += 1
        elif redundant[call]:
            redundant[call] -= 1
            outcome.counts["redundant"] += 1
        else:
            outcome.counts[verdict] += 1
            outcome.failures.append(f"{source}:{line}: not reported: {call}, {change}")
    outcome.failures += [
        f"{kernel}: too many of {call} are called redundant" for call in +redundant
    ]
    return outcome


def main(evtc: str, work: str, *chosen: str) -> int:
    kernels = [Path(name) for name in chosen] or sorted(HERE.glob("kernels/*.evt"))
    Path(work).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda kernel: judge(evtc, Path(work), kernel), kernels))
    counts = sum((outcome.counts for outcome in outcomes), Counter[str]())
    failures = [failure for outcome in outcomes for failure in outcome.failures]
    for failure in failures:
        print(failure)
    print(f"{counts.total()} mutants of {len(kernels)} kernels: {counts['reported']} reported")
    for call, reason in SPEED_ONLY.items():
        if counts[call]:
            print(f"  {counts[call]} drop {call}, which is there for speed: {reason}")
    if counts["redundant"]:
        print(f"  {counts['redundant']} weaken a call that is redundant in its kernel")
    return int(bool(failures) or not counts["reported"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
