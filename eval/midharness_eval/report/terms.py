"""What the page's terms mean, by the keys of `COLUMNS`. Each is explained where it appears."""

TERMS = {
    "base_agent": "the agent with no verifier.",
    "zero_shot": "the model as a verifier, before any training.",
    "distilled": "the same model, after training on the teacher's labels.",
    "setting": "one way to choose each step's action. The base agent uses no verifier.",
    "pass_at_1": "the share of runs that solve their task.",
    "pass_at_k": "the chance that at least one of a task's k runs solves it.",
    "difference": "Pass@1 less the base agent's on the same tasks, in percentage points.",
    "reference_usd": "what a run's tokens would cost at the model's reference price.",
    "parallel_output_tokens": "the tokens that a run waits for, when the calls of a step that do "
    "not depend on each other run at once.",
    "calls_without_usage": "calls for which the server gave no token count.",
    "fallbacks": "steps at which the verifier could not decide, so the first valid candidate was "
    "taken.",
    "choice_gain": "the teacher's score (1 to 10) of the chosen candidate, less its score of the "
    "first valid one.",
    "pairwise_agreement": "how often the verifier names the same winner of a pair as the teacher.",
    "verification_agreement": "how often the same candidate of a state has the most wins with "
    "both. Among equals, the earliest counts.",
    "score_mae": "the mean distance between the verifier's score and the teacher's, from 0 to 9.",
    "states_left_out": "states in which some pair has no valid answer.",
    "invalid_rate": "replies from which no verdict could be read.",
    "position_bias": "how much more often than the teacher it picks the candidate shown first.",
    "order_consistency": "how often the winner stays when the two candidates change places.",
    "self_agreement": "how often the teacher keeps its winner when the candidates change places.",
    "first_position_share": "near 50% if the order makes no difference.",
    "rows_trained_on": "the rows that training reached. Below one epoch, this is estimated from "
    "the share of batches that ran.",
    "epochs": "passes over the rows available.",
    "computed_tokens": "fewer than the rows' tokens, since a prefix that rows share is computed "
    "once.",
}
