from dataclasses import replace

import pytest

from midharness.core.errors import DataError
from midharness.core.records import Step
from midharness.store.files import exclusive, read_jsonl, write_jsonl, write_text
from midharness.store.stage import Stage


def test_a_stage_is_redone_exactly_when_something_it_depends_on_changes(tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text("a")

    def stage(width=1):
        settings = {"page": {"width": width}}
        return Stage("copy", tmp_path / "record.json", settings, {source: "`make`"}, [output])

    def work():
        write_text(output, source.read_text())
        return {"files": 1}

    assert stage().run(work).seconds is not None
    again = stage().run(lambda: pytest.fail("It was current."))
    assert (again.seconds, again.counts) == (None, {"files": 1})
    assert stage(width=2).why_stale() == "page.width changed"
    output.unlink()
    assert stage().why_stale() == "out.txt is missing or was edited"
    source.write_text("b")
    assert stage().why_stale() == "in.txt changed"
    source.unlink()
    with pytest.raises(DataError, match=r"in\.txt.*Run `make` first"):
        stage().run(work)


def test_a_record_stays_current_with_new_keys_at_their_default_and_old_keys_ignored(tmp_path):
    Stage("fit", tmp_path / "fit.json", {"fit": {"rate": 1, "log_every": 5}}).run(dict)

    def why_stale(**settings):
        rules = {"defaults": {"fit.labels": "teacher"}, "ignored": ["fit.log_*"]}
        return Stage("fit", tmp_path / "fit.json", {"fit": settings}, **rules).why_stale()

    assert why_stale(rate=1, labels="teacher", gap=None) is None
    assert why_stale(rate=1, labels="gold") == "fit.labels changed"
    assert why_stale(rate=2, labels="teacher", gap=3) == "fit.rate, fit.gap changed"


def test_an_editable_output_only_has_to_exist(tmp_path):
    card = tmp_path / "README.md"
    card.write_text("ours")
    stage = Stage("export", tmp_path / "export.json", {}, outputs=[card], editable=[card.name])
    stage.run(dict)

    card.write_text("theirs")
    assert stage.why_stale() is None
    assert replace(stage, editable=()).why_stale() == "README.md is missing or was edited"
    card.unlink()
    assert stage.why_stale() == "README.md is missing or was edited"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "steps.jsonl"
    write_jsonl(path, [Step(command="old")])

    def dying():
        yield Step(command="new")
        raise OSError("No space left on device")

    with pytest.raises(OSError):
        write_jsonl(path, dying())

    assert list(read_jsonl(path, Step)) == [Step(command="old")]
    assert list(tmp_path.iterdir()) == [path]


def test_records_survive_a_bom_crlf_and_unicode_line_separators(tmp_path):
    path = tmp_path / "steps.jsonl"
    path.write_bytes('\ufeff{"command": "a\x85b"}\r\n\r\n{"command": "c\u2028d"}'.encode())

    assert [step.command for step in read_jsonl(path, Step)] == ["a\x85b", "c\u2028d"]


def test_a_torn_record_is_named_by_file_and_line(tmp_path):
    path = tmp_path / "steps.jsonl"
    path.write_text('{"command": "a"}\n{"comm')

    with pytest.raises(DataError, match=r"steps\.jsonl, line 2"):
        list(read_jsonl(path, Step))


def test_a_second_writer_is_refused(tmp_path):
    path = tmp_path / "runs.jsonl"
    with exclusive(path), pytest.raises(DataError, match="Another midharness"), exclusive(path):
        pass
