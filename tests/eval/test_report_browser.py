"""The report in a real Chromium. Every test also fails on a request or a console error."""

import os

import pytest

from midharness.core.records import Run, Step
from midharness.environments.interface import Tournament
from midharness.judging.calls import Call
from midharness.judging.verdicts import format_answer
from midharness_eval.report import write_recording_report, write_report
from tests.support.corpora import judged, with_corpus
from tests.support.reports import (
    CHROMIUM,
    chromium,
    estimate,
    recorded,
    verdict,
    with_a_win_and_a_loss,
    with_agreement,
    with_answers,
    with_online,
)
from tests.support.teacher_setup import made_up_runs

MARKUP = (
    '</script><script>document.title = "ran"</script><!--<script></style></title>"\'>'
    '<img src="missing.png" onerror="document.title = `ran`">{{ 6 * 7 }} &amp; \u2028 ]]>'
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on PATH. On Debian, .ci/install-browser installs it.")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    page, troubles = browser.new_page(), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request))

    def open_report(source, write=write_report):
        page.goto(write(source).outputs[0].as_uri())
        return page

    yield open_report
    page.close()
    assert troubles == []


@pytest.fixture
def evaluated(make_recipe):
    """Two analysis tasks of three turns. The distilled verifier disputes each last turn."""
    runs = made_up_runs(tasks=8, steps=3, output_chars=400)
    recipe = make_recipe(balance={"analysis_share": 0.25})
    with_corpus(recipe, runs, reasoning=lambda _: "The teacher's view.")

    def answer(name, pair, teacher):
        other = "B" if teacher.winner == "A" else "A"
        return verdict(other if pair.step == 2 else teacher.winner) if name == "distilled" else None

    with_answers(recipe, "reasoning", answer)
    with_agreement(recipe, "reasoning", 0.59, 0.75)
    calls = [
        Call(stage="ring", shown=(0, 1), reply=format_answer(verdict("B", "Safer."), "reasoning")),
        Call(stage="ring", shown=(1, 2), preference=0.75),
        Call(stage="pivots", shown=(2, 0), reply="Hmm", failure="no JSON"),
    ]
    choice = Tournament(run_id="run0", step=1, candidates=["a", "b", "c"], chosen=1, calls=calls)
    with_online(recipe, "base", 0.5, usd=0.044)
    with_online(recipe, "distilled-reasoning", 0.57, estimate(0.07), 0.207, runs, [choice])
    return recipe


def test_the_page_opens_with_the_answer(visit, evaluated):
    answer = visit(evaluated).inner_text("#answer")

    for fact in "solves more tasks", "+7.0", "+2.0 to +12.0", "$0.044 → $0.207", "not correctness":
        assert fact in answer


def test_the_filter_finds_disagreements_and_shows_both_views(visit, evaluated):
    page = visit(evaluated)
    assert page.inner_text("#matches") == "6 states"

    page.select_option("#filter", label="disagreements on any pair")

    assert page.inner_text("#matches") == "2 states"
    teacher, verifier = page.locator(".answers").first.locator("> div").all()
    assert "The teacher's view." in teacher.inner_text()
    assert "disagrees\n\nThe verifier's view." in verifier.inner_text()
    assert teacher.bounding_box()["y"] == verifier.bounding_box()["y"]
    assert page.locator(".terminal:visible").count() == 2

    page.select_option("#verifier", "zero-shot reasoning")
    assert page.inner_text("#state") == "No state matches these filters."
    page.select_option("#filter", "invalid")
    assert page.inner_text("#matches") == "6 states"


def test_an_online_tournament_shows_each_reply_and_the_choice(visit, evaluated):
    page = visit(evaluated)

    page.select_option("#source", "online: distilled-reasoning")

    state = page.inner_text("#state")
    for fact in "top, won 2 of 2", "B wins, 3 to 8", "Safer.", "75.0% for A", "Hmm", "no JSON":
        assert fact in state


def test_the_keyboard_reaches_every_state_of_a_long_list(visit, make_recipe):
    page = visit(judged(make_recipe(), made_up_runs(steps=120, candidates=2)))

    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#state h3") == "task0, turn 119"
    assert page.inner_text("[aria-selected=true] small").strip() == "Turn 119"

    page.fill("#search", "ECHO 0 57 1")
    assert page.inner_text("#state h3") == "task0, turn 58"


def test_markup_stays_text_wherever_it_stands(visit, make_recipe):
    step = Step(command=MARKUP, observation=MARKUP, candidates=[MARKUP, "rm \u202e\x1b[2K"])
    run = Run(run_id=MARKUP, task_id=MARKUP, task=MARKUP, steps=[step])
    recipe = judged(make_recipe(model=MARKUP), [run], reasoning=lambda _: MARKUP)
    with_online(recipe, "<img src=missing.png>", 0.5, usd=1)

    page = visit(recipe)

    # The run's and the task's id, the task, the command, its output, a candidate twice, a verdict.
    assert page.text_content("#state").count(MARKUP) == 8
    assert r"rm \u{202e}\u{1b}[2K" in page.inner_text("#state")
    assert MARKUP in page.text_content("header")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title() == "data · midharness report"


def test_later_instructions_and_other_actions_stand_in_their_places(visit, make_recipe):
    token = "ghp_" + "a1B2c3" * 6
    steps = [
        Step(command="ls", observation="a.txt"),
        Step(command="[call] edit", observation="edited", follow_ups=[f"Use {token}"]),
        Step(command="pwd", candidates=["pwd", "id"], follow_ups=["Now stop."]),
    ]
    run = Run(run_id="run", task_id="task", task="Fix it.", steps=steps)

    shown = visit(judged(make_recipe(), [run])).inner_text("#state")

    parts = "$ ls", "Use [credential 1]", "\n[call] edit", "Now stop.", "Candidates"
    assert sorted(parts, key=shown.index) == list(parts)


def test_the_policy_stops_a_script_that_got_into_the_file(browser, evaluated):
    path = write_report(evaluated).outputs[0]
    path.write_bytes(path.read_bytes() + b"<script>document.title = 'ran'</script>")
    page = browser.new_page()

    page.goto(path.as_uri())

    assert page.title() == "data · midharness report"
    assert page.inner_text("#matches") == "6 states"


def test_a_phone_needs_no_sideways_scrolling_and_dark_is_dark(visit, evaluated):
    page = visit(evaluated)

    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")

    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert page.locator(".table").evaluate_all(
        "all => all.every(t => t.scrollWidth <= t.clientWidth)"
    )
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 26)"


def test_every_filter_and_state_survives_a_reload_and_the_back_button(visit, evaluated):
    page = visit(evaluated)

    def view():
        values = [
            page.input_value(f"#{name}") for name in ("source", "verifier", "filter", "search")
        ]
        return *values, page.inner_text("#matches"), page.inner_text("#state")

    seen = [view()]
    for move in (
        lambda: page.select_option("#filter", "otherWinners"),
        lambda: page.click("#state-1"),
        lambda: page.select_option("#verifier", "zero-shot reasoning"),
        lambda: page.select_option("#source", "training tasks"),
        lambda: page.locator("#search").press_sequentially("k 1&?#"),
    ):
        move()
        assert view() not in seen
        seen.append(view())
    page.click("nav >> text=Training")
    for expected in reversed(seen):
        page.go_back()
        assert view() == expected
        page.reload()
        assert view() == expected


def test_a_link_opens_its_state_or_says_that_it_is_gone(visit, evaluated):
    page = visit(evaluated)
    page.click("#state-4")
    link, state = page.url, page.inner_text("#state")

    page.goto("about:blank")
    page.goto(link)

    assert page.inner_text("#state") == state
    assert page.locator("#states").bounding_box()["y"] < 100
    page.goto(f"{link}0")
    assert "not on this page" in page.inner_text("#state")


def test_a_lost_task_shows_both_runs_from_where_they_part(visit, make_recipe):
    page = visit(with_a_win_and_a_loss(make_recipe()))
    assert "1 won, 1 lost" in page.inner_text("#answer")

    page.click("#changed-tasks >> text=count")
    page.reload()
    assert page.inner_text("#change h3") == "distilled-decision won count"
    page.go_back()

    assert "They part at turn 2." in page.inner_text("#change")
    base, own = page.locator(".sides .terminal").all()
    assert base.inner_text().startswith("$ mv a b") and own.inner_text().startswith("$ rm a")
    assert base.bounding_box()["y"] == own.bounding_box()["y"]
    page.click("text=1 shared step")
    page.wait_for_selector("#change >> text=after ls")
    page.click("text=See how the verifier chose there.")
    assert page.inner_text("#state h3") == "tidy, turn 2"


def test_a_recording_shows_each_choice_and_no_fallback_as_top(visit, tmp_path):
    page = visit(recorded(tmp_path), write_recording_report)

    state = page.inner_text("#state")
    for fact in (
        "echo q1",
        "Candidate 3 was taken. It differs",
        "top, won 2 of 2",
        "3 verifier calls",
    ):
        assert fact in state

    page.click("#recording div:has(> dt:text-is('Fallbacks')) a")

    state = page.inner_text("#state")
    assert (page.inner_text("#matches"), page.input_value("#filter")) == ("1 state", "fallback")
    for fact in "turn 2", "$ echo q3\none", "could not decide", "Candidate 1 was taken", "Hmm":
        assert fact in state
    assert ": top" not in state
