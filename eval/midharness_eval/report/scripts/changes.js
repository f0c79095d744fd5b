// A task that was won or lost: the two runs side by side, from the step where they part.

const STEPS_AFTER_PARTING = 12;

let compared = null;

function showChange(keys) {
  const links = [...byId("changed-tasks").querySelectorAll("a")];
  const idOf = (node) => parse(node.hash)[1].task;
  const id = keys.task ?? idOf(links[0]);
  if (id === compared) return;
  compared = id;
  for (const node of links) node.ariaCurrent = idOf(node) === id ? "true" : null;
  const change = changes.find((each) => each.id === id);
  const missing = element("p.empty", "The task that this link names is not on this page.");
  fill(byId("change"), change ? sideBySide(change) : [missing]);
}

function sideBySide({ setting, outcome, task_id, shown }) {
  const title = element("h3", `${setting} ${outcome} `, whole(task_id));
  if (!shown) return [title, element("p.empty", `Its runs did not fit in this page. They are in online/${setting}/runs.jsonl.`)];
  const { parting, state } = shown;
  const [base, own] = [runs[shown.base], runs[shown.own]];
  const neverPart = base.steps.length === parting && own.steps.length === parting;
  const keys = new URLSearchParams({ source: `online: ${setting}`, filter: "", search: "", state });
  return [
    title,
    element("p.prose", whole(own.task)),
    folded(own.steps.slice(0, parting), "shared step"),
    element("h3", neverPart ? "Both runs took the same actions." : `They part at turn ${parting + 1}.`),
    states.some((each) => each.id === state) && element("p.aside", link(`#states?${keys}`, "See how the verifier chose there.")),
    element("div.sides", side("base agent", base, parting), side(setting, own, parting)),
  ];
}

function side(name, run, parting) {
  const rest = run.steps.slice(parting);
  const heading = element(
    "div",
    element("p", element("b", `${name} `), run.passed ? badge("better", "passed") : badge("worse", "failed")),
    element("p.aside", "Run ", whole(run.id), `, reward ${run.reward}`),
  );
  const steps = element(
    "div",
    shownSteps(rest.slice(0, STEPS_AFTER_PARTING)),
    folded(rest.slice(STEPS_AFTER_PARTING), "later step"),
    !rest.length && element("p.aside", "It ended here."),
    run.error && element("p.notice", "It was stopped: ", whole(run.error)),
  );
  return element("div", heading, steps);
}

if (changes.length) views.push(showChange);
