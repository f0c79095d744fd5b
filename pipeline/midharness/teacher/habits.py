"""What a server has really billed for a model, which a request's own limits may not bound."""

from dataclasses import dataclass, field

from midharness.teacher.prices import BilledTokens, Tariff

# After this many bills within the output cap, a server is taken to obey it.
CALLS_TO_TRUST = 8
# How long a model may think where the cap does not stop it. Gemini's output ends here.
LONGEST_THOUGHT = 65_536
_MARGIN = 2


@dataclass
class Habits:
    calls: int = 0
    uncapped_output: int = 0
    """The largest output of a call that the cap did not cover."""
    dearest_usd: float = 0.0
    """The largest bill that a gateway has stated."""
    dearest_usage: BilledTokens = field(default_factory=BilledTokens)

    def learn(self, usage: BilledTokens, stated_usd: float, output_cap: int) -> None:
        self.calls += 1
        if usage.thinking_apart or usage.output > output_cap:
            self.uncapped_output = max(self.uncapped_output, usage.output)
        if stated_usd > self.dearest_usd:
            self.dearest_usd, self.dearest_usage = stated_usd, usage

    @property
    def obeys_the_cap(self) -> bool:
        return self.calls >= CALLS_TO_TRUST and not self.uncapped_output

    def worst_case(self, tariff: Tariff, input_tokens: int, output_cap: int, tier: str) -> float:
        output_tokens = output_cap + _MARGIN * self.uncapped_output
        usd = tariff.worst_case(input_tokens, output_tokens, tier)
        expected = tariff.cost(self.dearest_usage, "default")
        markup = max(self.dearest_usd / expected, 1) if expected else 1
        return max(usd * markup, _MARGIN * self.dearest_usd)
