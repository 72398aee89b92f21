"""The GPU benchmark runs, and judges its figures rightly. The stand-in's times mean nothing."""

from pathlib import Path

import pytest


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks import gpu

    return gpu


def test_it_times_both_modes_and_judges_them(gpu, benchmark, capsys):
    names = ["MLP 2-32-1, batch 64", "RNN, 100 steps, hidden 32"]
    results = {peer: benchmark.measure(peer, names, budget=0) for peer in benchmark.OURS}
    # Peers that take twice as long as each of ours, but for one that is twice as fast.
    for peer, ours, factor in (("PyTorch", "eager", 2), ("jax.jit", "cached", 0.5)):
        results[peer] = {name: (factor * t, norms) for name, (t, norms) in results[ours].items()}
    benchmark.report({**results, "torch.compile": {}}, *benchmark.bandwidths(1000, budget=0))
    printed = capsys.readouterr().out
    assert printed.count("| 2.00 met | 0.50 MISSED |") == 2
    assert "without a GPU: torch.compile" in printed
    assert "GB/s" in printed
