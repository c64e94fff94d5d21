import json
from dataclasses import asdict

import numpy as np
import pytest

from advisor import NoVerdictError
from advisor.comparability import Finding, require_comparable


def gate(gap, *findings, margin=10):
    def regime_if(shift):
        return ["inferior", "comparable", "superior"][
            (gap - shift >= -margin) + (gap - shift > margin)
        ]

    require_comparable(findings, margin=margin, regime_if=regime_if)


def bias(*shifts, message="Cause."):
    return Finding.shifting("reward", message, "Fix.", *shifts)


def test_a_bias_that_could_change_the_regime_gives_cause_and_fix():
    with pytest.raises(NoVerdictError, match=r"^Cause\. Fix\.$"):
        gate(15, bias(6))


@pytest.mark.parametrize(
    ("gap", "shift"),
    [(10.5, 1), (100, 50), (15, -1000), (15, -np.inf), (-15, np.inf)],
    ids=["small against margin", "small against gap", "same way", "no floor", "no ceiling"],
)
def test_a_bias_blocks_only_if_it_matters(gap, shift):
    gate(gap, bias(shift))
    with pytest.raises(NoVerdictError):
        gate(gap, bias(-shift if abs(shift) > 50 else 3 * shift))


def test_small_biases_add_up_and_the_largest_is_named():
    with pytest.raises(NoVerdictError, match="Larger"):
        gate(12, bias(1.5), bias(1.9, message="Larger."))


def test_findings_are_strict_json():
    finding = bias(np.float32(2), -np.inf)
    assert json.loads(json.dumps(asdict(finding), allow_nan=False))["low"] is None
