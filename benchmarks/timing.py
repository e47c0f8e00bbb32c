"""Timing implementations side by side."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_COOLDOWN_SECONDS = 0.25  # BLAS and OpenMP threads spin for a while after their last job


@dataclasses.dataclass
class Result:
    job: str
    peer: str
    seconds: list[float]  # of each call
    peer_seconds: list[float]
    note: str = ""

    @property
    def ratio(self) -> float:
        return float(np.mean(self.peer_seconds) / np.mean(self.seconds))


def time_implementations(
    job: str,
    function: Callable[[Any], Any],
    peers: dict[str, Callable[[Any], Any]],
    inputs: Sequence[Any],
    check: Callable[[Any, Any], None],
    *,
    rounds: int = 3,
    warm_up: bool = True,
) -> Result:
    """Call each implementation on each input, taking turns in `rounds`. The peer with the best mean is reported."""
    implementations = {"mmfuse": function, **peers}
    times: dict[str, list[float]] = {name: [] for name in implementations}
    for name, call in implementations.items():
        if warm_up or name == "mmfuse":
            call(inputs[0])
    for round_index in range(rounds):
        answers: dict[str, list[Any]] = {name: [] for name in implementations}
        for name, call in implementations.items():
            time.sleep(_COOLDOWN_SECONDS)
            for item in inputs[round_index::rounds]:
                start = time.perf_counter()
                answer = call(item)
                times[name].append(time.perf_counter() - start)
                answers[name].append(answer)
        for name in peers:
            for actual, expected in zip(answers["mmfuse"], answers[name], strict=True):
                check(actual, expected)
    best_peer = min(peers, key=lambda name: np.mean(times[name]))
    others = [f"{name} {format_duration(np.mean(times[name]))}" for name in peers if name != best_peer]
    return Result(job, best_peer, times["mmfuse"], times[best_peer], "; ".join(others))


def format_duration(seconds: float | np.floating) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def assert_same_values(actual: Any, expected: Any) -> None:
    np.testing.assert_allclose(actual, expected, atol=2e-6, rtol=1e-5)


def assert_same_ranking(actual: list[tuple[str, float]], expected: list[tuple[str, float]]) -> None:
    """The same scores, and the same keys but for ties with the last."""
    assert_same_values([score for _, score in actual], [score for _, score in expected])
    scores = dict(actual) | dict(expected)
    for key in dict(actual).keys() ^ dict(expected).keys():
        assert_same_values(scores[key], expected[-1][1])


def assert_equal(actual: Any, expected: Any) -> None:
    assert actual == expected, (actual, expected)
