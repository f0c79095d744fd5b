import pytest

from midharness.core.errors import DataError
from midharness.store.folders import DataFolder
from midharness.store.seen_keys import require_seen_keys


def test_a_folder_whose_runs_hold_a_key_needs_its_variable_from_then_on(tmp_path, monkeypatch):
    data = DataFolder(tmp_path)
    data.runs.write_text('{"task": "It printed odd shaped key."}\n')
    monkeypatch.setenv("HF_TOKEN", "not in the runs")
    monkeypatch.setenv("OPENAI_API_KEY", "odd shaped key")
    require_seen_keys(data)
    assert "odd" not in data.seen_keys.read_text()

    monkeypatch.delenv("HF_TOKEN")
    require_seen_keys(data)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(DataError, match="holds the key from OPENAI_API_KEY"):
        require_seen_keys(data)
