// One state: its history, its candidates, and what each judge said.

const TEACHER = "teacher";
const OPEN_STEPS = 2;

const toneOf = (judge) => (judge === "verifier" ? "distilled" : judge.split(" ")[0]);

function describe(state, verifier) {
  const run = runs[state.run];
  const judges = [...new Set([TEACHER, verifier])].filter((judge) => judge in state.judges);
  const past = run.steps.slice(0, state.step);
  const next = run.steps[state.step];
  return [
    element("h3", whole(run.taskId), `, turn ${state.step + 1}`),
    element("p.aside", "Run ", whole(run.id), `, reward ${run.reward}`),
    element("h3", "Task"),
    element("p.prose", whole(run.task)),
    element("h3", "History"),
    !state.step && element("p.aside", "Nothing has run yet."),
    folded(past.slice(0, -OPEN_STEPS), "earlier step"),
    shownSteps(past.slice(-OPEN_STEPS)),
    next && followUps(next),
    element("h3", "Candidates"),
    "chosen" in state && choice(state),
    candidates(state, judges),
    state.unused && element("p.aside", "This reply led to no step of the run."),
    next && !state.unused && element("details", element("summary", "What ran next"), terminal(next)),
    element("h3", count(state.comparisons.length, "chosen" in state ? "verifier call" : "comparison")),
    state.comparisons.map((pair) => comparison(state, pair, judges)),
  ];
}

function choice({ chosen, judges, comparisons }) {
  const { changed, fallback, tied } = judges.verifier;
  const taken = `Candidate ${chosen + 1} was taken. It ${changed ? "differs from" : "is"} the first.`;
  if (fallback) return element("p.notice", "The verifier could not decide: ", whole(fallback), `. ${taken}`);
  if (!comparisons.length) return element("p.aside", `The verifier was not asked. ${taken}`);
  return element("p.aside", `${tied.length ? "The best candidates tied. " : ""}${taken}`);
}

function candidates(state, judges) {
  const compared = new Set(state.comparisons.flatMap((pair) => pair.shown));
  const places = [...state.candidates.keys()].filter((place) => "chosen" in state || compared.has(place));
  const rows = places.map((place) => {
    const text = state.candidates[place];
    const first = state.candidates.findIndex((other) => `${other}` === `${text}`);
    const skipped = text === null ? "No valid action." : first < place && !compared.has(place) && `Repeats ${first + 1}.`;
    const taken = state.chosen === place && badge("plain", state.judges.verifier.fallback ? "fallback" : "taken");
    const standings = judges.map((judge) => standing(state, judge, place));
    const command = skipped ? element("small", skipped) : element("pre", whole(text));
    return element("div.candidate", element("b", `${place + 1}`), element("div", command, taken, standings));
  });
  const others = state.candidates.length - places.length;
  const note = `${count(others, "other sample")}: repeated, unparsed or compared in another run.`;
  return [...rows, others && element("p.aside", note)];
}

function standing(state, judge, place) {
  const results = state.comparisons.filter((pair) => pair.shown.includes(place) && pair.answers[judge]?.winner);
  const wins = results.filter((pair) => pair.shown["AB".indexOf(pair.answers[judge].winner)] === place);
  const record = results.length ? `won ${wins.length} of ${results.length}` : "";
  if (state.judges[judge].top === place) return badge(toneOf(judge), `${judge}: top${record && ", "}${record}`);
  if (state.judges[judge].tied.includes(place)) return element("small", `${judge}: tied${record && ", "}${record}`);
  return record && element("small", `${judge}: ${record}`);
}

function comparison(state, { shown, stage, answers }, judges) {
  const commands = shown.map((place, n) => {
    const label = element("b", shown.length === 2 ? `${"AB"[n]} · ${place + 1} ` : `${place + 1} `);
    return element("p.clipped", label, element("code", start(state.candidates[place])));
  });
  const said = judges.map((judge) => answer(judge, answers[judge]));
  return element("div.comparison", stage && badge("plain", stage), commands, element("div.answers", said));
}

function answer(judge, given) {
  const { winner, scores, preference, text, note, differs } = given ?? {};
  const outcomes = { A: "A wins", B: "B wins", TIE: "tie", null: "no valid answer" };
  const verdict = [
    given ? outcomes[winner] : "not asked",
    scores?.join(" to "),
    preference !== undefined && `${(100 * preference).toFixed(1)}% for A`,
  ];
  return element(
    `div.${toneOf(judge)}`,
    element("p", element("b", judge), ` ${verdict.filter(Boolean).join(", ")} `, differs && badge("worse", "disagrees")),
    text && element("p.prose", whole(text)),
    note && element("p.aside", whole(note)),
  );
}
