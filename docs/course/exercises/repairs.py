"""The kernels to mend. Each is evtc's own CUDA, with an edit that breaks it."""

from dataclasses import dataclass
from pathlib import Path

from running import HERE, Broken, Wrong, evtc

# Sizes, and the simulator's seed: one whole tile, then several with ragged edges. In the last, rows
# of y do not end on 16 bytes, and the warps run in a random order.
RUNS = [("M=64 N=64 K=256", 0), ("M=100 N=72 K=192", 0), ("M=130 N=70 K=300", 1)]


@dataclass
class Repair:
    name: str
    edits: dict[str, str]  # each key occurs once in the CUDA
    program: Path = HERE.parent / "ring.evt"
    target: str = "sm_90a"
    counts_banks: bool = False
    suffix = ".cu"

    def start(self) -> str:
        try:
            cuda = evtc(self.program, "--target", self.target)
        except Wrong as error:
            raise Broken(f"{self.program} does not compile:\n{error}") from None
        for old, new in self.edits.items():
            if cuda.count(old) != 1:
                raise Broken(
                    f"cannot make {self.name}.cu: the CUDA of {self.program.name} should have "
                    f"{old.strip()!r} once, and has it {cuda.count(old)} times. Has that file "
                    "been edited, or is evtc of another version than the course?"
                )
            cuda = cuda.replace(old, new)
        return cuda

    def grade(self, answer: Path) -> str:
        options = ["--target", self.target, "--on", "sim", *["--banks"] * self.counts_banks]
        for sizes, seed in RUNS:
            report = evtc("run", self.program, "--cu", answer, *options, *sizes.split(), seed=seed)
            if self.counts_banks and "\nno bank conflicts" not in report:
                raise Wrong(report + "The results are right, but the bank conflicts must go.")
        return "right, with no hazards" + " or bank conflicts" * self.counts_banks


REPAIRS = [
    Repair("arrivals", {"stage, 4); // each warp that reads the stage": "stage, 128);"}),
    Repair("bytes", {"128 * x_lines + 128 * w_lines;": "TILE_K * x_lines + TILE_K * w_lines;"}),
    Repair("parity", {"parity = first_position / STAGES % 2;": "parity = 0;"}),
    Repair("accumulators", {"        wgmma_wait(0);\n": ""}),
    Repair(
        "release",
        {
            "        if (p->blocks_K > 0 && lane == 0)\n"
            "            mbar_arrive(smem + EMPTY + 8 * ((stage > 0 ? stage : STAGES) - 1));\n": "",
            "if (k > 0 && lane == 0)": "if (lane == 0)",
            "EMPTY + 8 * ((stage > 0 ? stage : STAGES) - 1));": "EMPTY + 8 * stage);",
        },
    ),
    Repair(
        "fence",
        {
            "    fence_proxy_async_cta(); // orders the writes to y_subtiles before the TMA store\n"
            "    sync_warp();\n": "    sync_warp();\n"
        },
    ),
    Repair("staging", {"    if (elect_one()) tma_store_wait(0);\n    sync_warp();\n": ""}),
    Repair(
        "swizzle",
        {"&w, 64, evt_edge_lines(&N, 64), 128)": "&w, 64, evt_edge_lines(&N, 64), 0)"},
    ),
    Repair(
        "banks",
        {"(byte / 16) ^ (line / (128 / line_bytes) % (line_bytes / 16));": "byte / 16;"},
        program=HERE / "ampere.evt",
        target="sm_80",
        counts_banks=True,
    ),
]
