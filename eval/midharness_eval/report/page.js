// The browser for states. Every text enters the page as a text node, never as markup.

const byId = (id) => document.getElementById(id);
const { runs, states } = JSON.parse(byId("data").textContent);
const [source, verifier, filter, search, list] = ["source", "verifier", "filter", "search", "list"].map(byId);

const TEACHER = "teacher";
const ROWS_AT_A_TIME = 100;
const OPEN_STEPS = 2;
// Actions that are no shell command.
const LABELLED = /^\[(call|final answer|wait for more output)\]/;
// Control characters, and those that reorder text, which could disguise a command.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

let matches = [];
let selected = 0;

function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const visible = (text) => text.replace(UNSEEN, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
const start = (text) => visible([text ?? ""].flat()[0].slice(0, 200));
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const badge = (tone, text) => element(`span.badge.${tone}`, text);
const toneOf = (judge) => (judge === "verifier" ? "distilled" : judge.split(" ")[0]);

/** A shortened text arrives as its start, the count of characters left out, and its end. */
function whole(text) {
  if (!Array.isArray(text)) return visible(text);
  const gap = element("span.gap", `${count(text[1], "character")} left out`);
  return [visible(text[0]), gap, visible(text[2])];
}

function chooseSource() {
  const names = states.flatMap((state) => (state.source === source.value ? Object.keys(state.judges) : []));
  const verifiers = [...new Set(names)].filter((name) => name !== TEACHER);
  verifiers.sort((a, b) => b.startsWith("distilled") - a.startsWith("distilled"));
  verifier.replaceChildren(...verifiers.map((name) => new Option(name)));
  verifier.disabled = !verifiers.length;
  if (verifier.disabled) verifier.append(new Option("none was asked", TEACHER));
  const canDisagree = !verifier.disabled && names.includes(TEACHER);
  for (const option of filter.options) option.disabled = option.value.startsWith("other") && !canDisagree;
  if (filter.selectedOptions[0].disabled) filter.value = "";
  applyFilters();
}

function applyFilters() {
  const wanted = search.value.trim().toLowerCase();
  matches = states.filter((state) => {
    if (state.source !== source.value) return false;
    if (filter.value && !state.judges[verifier.value]?.[filter.value]) return false;
    const { id, taskId, task } = runs[state.run];
    return !wanted || [id, taskId, task, ...state.candidates].join("\n").toLowerCase().includes(wanted);
  });
  byId("matches").textContent = count(matches.length, "state");
  list.replaceChildren();
  list.removeAttribute("aria-activedescendant");
  if (matches.length) select(0);
  else byId("state").replaceChildren(element("p.empty", "No state matches these filters."));
}

function listThrough(last) {
  const first = list.children.length;
  list.append(...matches.slice(first, last + ROWS_AT_A_TIME).map((state, n) => row(state, first + n)));
}

function row(state, index) {
  const { otherTop, otherWinners, invalid } = state.judges[verifier.value] ?? {};
  const node = element(
    "div",
    element("p.clipped", start(runs[state.run].task) || start(runs[state.run].taskId)),
    element("small", `Turn ${state.step + 1} `),
    otherTop && badge("worse", "other top"),
    otherWinners && badge("plain", `${otherWinners} disputed`),
    invalid && badge("zero-shot", `${invalid} invalid`),
  );
  return Object.assign(node, { id: `state-${index}`, role: "option", onclick: () => select(index) });
}

function select(index) {
  list.children[selected]?.removeAttribute("aria-selected");
  selected = Math.max(0, Math.min(index, matches.length - 1));
  listThrough(selected);
  const node = list.children[selected];
  node.ariaSelected = "true";
  list.setAttribute("aria-activedescendant", node.id);
  // scrollIntoView would move the whole page too.
  const lowest = node.offsetTop + node.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), node.offsetTop);
  byId("state").replaceChildren(...describe(matches[selected]).flat().filter(Boolean));
}

function describe(state) {
  const run = runs[state.run];
  const judges = [...new Set([TEACHER, verifier.value])].filter((judge) => judge in state.judges);
  const steps = run.steps.map(terminal);
  const history = run.steps.slice(0, state.step).map((step, n) => [...followUps(step), steps[n]]);
  const earlier = history.slice(0, -OPEN_STEPS);
  return [
    element("h3", whole(run.taskId), `, turn ${state.step + 1}`),
    element("p.aside", "Run ", whole(run.id), `, reward ${run.reward}`),
    element("h3", "Task"),
    element("p.prose", whole(run.task)),
    element("h3", "History"),
    !state.step && element("p.aside", "Nothing has run yet."),
    earlier.length && element("details", element("summary", count(earlier.length, "earlier step")), earlier.flat()),
    history.slice(earlier.length).flat(),
    followUps(run.steps[state.step]),
    element("h3", "Candidates"),
    candidates(state, judges),
    element("details", element("summary", "What ran next"), steps[state.step]),
    element("h3", `Tournament: ${count(state.comparisons.length, "comparison")}`),
    state.fallback && element("p.notice", `The verifier could not decide: ${state.fallback}.`),
    state.comparisons.map((pair) => comparison(state, pair, judges)),
  ];
}

function followUps([, , ...texts]) {
  return texts.map((text) => element("p.prose", element("b", "The user then said: "), whole(text)));
}

function terminal([command, output]) {
  const prompt = LABELLED.test(start(command)) ? "" : "$ ";
  const result = output === null ? element("span.gap", "No output was recorded.") : whole(output);
  return element("div.terminal", element("pre", prompt, whole(command)), element("pre", result));
}

function candidates(state, judges) {
  const compared = new Set(state.comparisons.flatMap((pair) => pair.shown));
  const rows = [...compared].sort((a, b) => a - b).map((place) => {
    const standings = judges.map((judge) => standing(state, judge, place));
    const command = element("pre", whole(state.candidates[place]));
    return element("div.candidate", element("b", `${place + 1}`), element("div", command, standings));
  });
  const others = state.candidates.length - compared.size;
  const note = `${count(others, "other sample")}: repeated, unparsed or compared in another run.`;
  return [...rows, others && element("p.aside", note)];
}

function standing(state, judge, place) {
  const results = state.comparisons.filter((pair) => pair.shown.includes(place) && pair.answers[judge]?.winner);
  const wins = results.filter((pair) => pair.shown["AB".indexOf(pair.answers[judge].winner)] === place);
  const record = results.length ? `won ${wins.length} of ${results.length}` : "";
  if (state.judges[judge].top === place) return badge(toneOf(judge), `${judge}: top${record && ", "}${record}`);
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

source.onchange = chooseSource;
verifier.onchange = filter.onchange = search.oninput = applyFilters;
list.onscroll = () => {
  if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listThrough(list.children.length);
};
list.onkeydown = (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity }[event.key];
  if (!move || !matches.length) return;
  event.preventDefault();
  select(selected + move);
};
chooseSource();
