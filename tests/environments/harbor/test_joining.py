import json
from collections import Counter

from midharness.core.records import Run, Step
from midharness.environments.harbor.joining import join
from midharness.environments.harbor.trials import ended_trials
from midharness.trajectories.records import Recording
from tests.support.trajectories import vanillux


def trial(job, name, trajectory, error=None):
    (job / name / "agent").mkdir(parents=True)
    (job / name / "agent/trajectory.json").write_text(trajectory)
    result = {
        "id": f"id-{name}",
        "task_name": "task",
        "verifier_result": {"rewards": {"reward": 1}},
        "exception_info": error and {"exception_type": error},
    }
    (job / name / "result.json").write_text(json.dumps(result))


def recorded(trial_id, *steps):
    return Recording(Run(run_id=trial_id, task_id="?", task="Do it.", steps=steps), None, Counter())


def test_steps_meet_rewards_by_id_and_what_does_not_match_is_counted(tmp_path):
    trial(tmp_path, "whole", json.dumps(vanillux(["ls", "pwd"])))
    trial(tmp_path, "damaged", "[{")
    trial(tmp_path, "unseen", "[]", error="AgentTimeoutError")
    steps = Step(command="ls", observation="seen"), Step(command="pwd", candidates=("pwd", "id"))
    records = [recorded(f"id-{name}", *steps) for name in ("whole", "damaged", "killed")]

    joined, counts = join(list(ended_trials(tmp_path)), records)

    damaged, unseen, whole = (recording.run for recording in joined)
    assert (whole.run_id, whole.task_id, whole.reward) == ("whole", "task", 1)
    assert whole.steps[0].observation == "seen"
    assert whole.steps[1].candidates == ("pwd", "id") and whole.steps[1].observation
    assert (damaged.steps, damaged.reward) == (steps, 1)
    assert (unseen.steps, unseen.error) == ((), "AgentTimeoutError")
    assert +counts == {
        "records_without_results": 1,
        "trials_without_records": 1,
        "trials_without_a_trajectory": 1,
        "unreadable_trajectories": 1,
        "observations_from_trajectories": 1,
        "unanswered_steps": 1,
    }


def test_a_crash_is_unfinished_until_confirmed_and_a_torn_result_is_no_trial(tmp_path):
    trial(tmp_path, "crashed", "[]", error="AgentTimeoutError")
    trial(tmp_path, "torn", "[]")
    (tmp_path / "torn/result.json").write_text('{"id": ')

    [crashed] = ended_trials(tmp_path)

    assert not crashed.finished
    crashed.confirm_crash()
    assert crashed.finished
