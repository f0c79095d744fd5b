from midharness.store.folders import DataFolder
from midharness.trajectories.discovery import find_trajectories
from midharness.trajectories.formats.message_lists import read_messages
from midharness.trajectories.run_store import edit_runs
from tests.support.trajectories import TASK, says, user


def test_transcripts_beside_their_runs_are_not_runs_of_their_own(tmp_path):
    made = read_messages([user(TASK), says("```bash\nls\n```"), user("a")]).described(run_id="r")
    with edit_runs(DataFolder(tmp_path / "replaced-runs/1")) as store:
        store.runs["r"], store.transcripts["r"] = made.run, made.transcript

    (found,) = find_trajectories([tmp_path])
    assert (found.run, found.transcript) == (made.run, made.transcript)
