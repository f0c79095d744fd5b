"""The question that the page opens with: is the distilled verifier better?"""

from collections.abc import Mapping
from dataclasses import dataclass

from midharness.core.estimates import Estimate
from midharness.core.figures import Format, points, score_change, words
from midharness.core.records import Variant
from midharness_eval.report.findings import Findings
from midharness_eval.report.geometry import Axis

CHOICE = "the teacher's score"
CLAIMS = {
    "Pass@1": {
        "better": "the agent solves more tasks",
        "worse": "the agent solves fewer tasks",
        "unclear": "Pass@1 does not clearly change",
    },
    CHOICE: {
        "better": "the chosen action scores higher with the teacher",
        "worse": "the chosen action scores lower with the teacher",
        "unclear": "the chosen action's score does not clearly change",
    },
}


@dataclass(frozen=True)
class Gain:
    measure: str
    estimate: Estimate
    tasks: int

    @property
    def spell(self) -> Format:
        return score_change if self.measure == CHOICE else points

    @property
    def direction(self) -> str:
        """A change counts only if its whole interval lies on one side of zero."""
        if (self.estimate.low or 0) > 0:
            return "better"
        return "worse" if (self.estimate.high or 0) < 0 else "unclear"


def gains(findings: Findings) -> dict[Variant, Gain]:
    """In Pass@1 over the base agent if that was measured, or else in the teacher's score."""
    found = {}
    for variant in findings.recipe.train.variants:
        online, offline = findings.online.get(f"distilled-{variant}"), findings.offline.get(variant)
        if online and online.difference:
            found[variant] = Gain("Pass@1", online.difference, online.scores.tasks)
        elif offline and (gain := offline.verifiers["distilled"].choice_gain):
            found[variant] = Gain(CHOICE, gain, offline.verifiers["distilled"].choice_tasks)
    return found


def headline(found: Mapping[Variant, Gain]) -> list[str]:
    """Speaks of every measured variant, so that the luckier one never stands for both."""
    claims = {variant: CLAIMS[gain.measure][gain.direction] for variant, gain in found.items()}
    if len(claims) > 1 and len(same := set(claims.values())) == 1:
        each = "either" if len(claims) == 2 else "each"
        return [f"With {each} distilled verifier, {same.pop()}."]
    return [
        f"With the distilled {words(variant)} verifier, {claim}."
        for variant, claim in claims.items()
    ] or ["No distilled verifier has been compared with a baseline yet."]


def gain_axis(found: Mapping[Variant, Gain], shown: Gain) -> Axis:
    """Gains of one measure share it."""
    alike = [gain.estimate for gain in found.values() if gain.measure == shown.measure]
    ends = [end for estimate in alike for _, end in estimate if end is not None]
    return Axis.covering("Points", ends, shown.spell)
