"""Who is compared with whom. A ratio is a rival's time over evtc's, so above 1 evtc is faster."""

import statistics
from dataclasses import dataclass

from results import Result

# They solve an easier problem, so they are yardsticks and never the best peer.
PRODUCTS_ALONE = ("bare", "padded")
YARDSTICKS = (*PRODUCTS_ALONE, "copy")
# Their GELU uses the hardware's tanh. QuACK's sigmoid and exponential are as accurate as evtc's.
APPROXIMATING = ("cublaslt", "cutlass", "quack")
NAMES = {
    "cublaslt": "cuBLASLt",
    "cutlass": "CUTLASS",
    "quack": "QuACK",
    "cusparselt": "cuSPARSELt",
    "hand_cut": "two evt kernels",
    "by_group": "a _scaled_mm for each group",
    "bf16": "cuBLASLt in bf16",
    "cudnn": "cuDNN",
    "flex": "FlexAttention",
    "eager": "PyTorch eager",
    "compile": "torch.compile",
}


@dataclass(frozen=True)
class Standing:
    """One of evtc's kernels against the fastest peer that works to the same accuracy."""

    result: Result
    mode: str
    label: str
    time: float
    peer: str
    peer_time: float

    @property
    def ratio(self) -> float:
        return self.peer_time / self.time

    @property
    def peer_name(self) -> str:
        return NAMES[self.peer.partition(".")[0]]


def is_evt(label: str) -> bool:
    return label.partition(".")[0] == "evt"


def times_of(result: Result, mode: str) -> dict[str, float]:
    scores = result.scores.items()
    return {label: s.microseconds[mode] for label, s in scores if mode in s.microseconds}


def quack_is_yardstick(result: Result) -> bool:
    """In a layer of experts, QuACK neither sorts the routing nor combines the rows."""
    return result.workload.startswith("moe_")


def best_peer(result: Result, mode: str, label: str) -> str | None:
    """Promoted FP8 sums meet only promoted ones."""
    times = times_of(result, mode)
    peers = [
        peer
        for peer in times
        if not is_evt(peer)
        and peer not in YARDSTICKS
        and not (peer == "quack" and quack_is_yardstick(result))
        and ("promoted" in peer) == ("promoted" in label)
    ]
    return min(peers, key=times.__getitem__, default=None)


def standing(result: Result, mode: str, label: str, peer: str | None = None) -> Standing | None:
    """Against `peer`, or else the best."""
    times, peer = times_of(result, mode), peer or best_peer(result, mode, label)
    if not peer or peer not in times or label not in times:
        return None
    return Standing(result, mode, label, times[label], peer, times[peer])


def headline(result: Result, mode: str, peer: str | None = None) -> Standing | None:
    """The kernel with `fast_math` stands in only where the peer approximates too."""
    fast = standing(result, mode, "evt.fast_math", peer)
    if fast and fast.peer in APPROXIMATING and "gelu" in result.workload:
        return fast
    return standing(result, mode, "evt", peer)


def headlines(results: list[Result], mode: str, peer: str | None = None) -> list[Standing]:
    return [found for result in results if (found := headline(result, mode, peer))]


def yardstick(result: Result, mode: str) -> float | None:
    """The time if the epilogue, the odd size or the routing cost nothing."""
    times = times_of(result, mode)
    if quack_is_yardstick(result):
        return times.get("quack")
    labels = [*PRODUCTS_ALONE, *(["cublaslt"] if result.workload == "plain" else [])]
    return next((times[label] for label in labels if label in times), None)


def geometric_mean(standings: list[Standing]) -> float:
    return statistics.geometric_mean(found.ratio for found in standings)


def modes_of(results: list[Result]) -> list[str]:
    scores = [score for result in results for score in result.scores.values()]
    return list(dict.fromkeys(mode for score in scores for mode in score.microseconds))


def by_part(results: list[Result]) -> dict[str, list[Result]]:
    return {part: [r for r in results if r.part == part] for part in (r.part for r in results)}
