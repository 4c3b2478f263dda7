from collections import Counter

from tests.simulator.exports import run_seed


def test_rebuilds_and_verifies_from_exports_hold_under_faults():
    outcomes = [run_seed(seed) for seed in range(24)]

    assert [(outcome.seed, outcome.failure) for outcome in outcomes if outcome.failure] == []
    injected = sum((outcome.faults for outcome in outcomes), Counter())
    assert injected.keys() >= {
        "rebuild from an export that ended well",
        "verify from an export",
        "export from before the first build",
        "error from S3",
        "split",
    }
