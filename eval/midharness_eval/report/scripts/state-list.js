// The list of states, and its filters.

const [source, verifier, filter, search, list] = ["source", "verifier", "filter", "search", "list"].map(byId);
const ROWS_AT_A_TIME = 100;

let matches = [];
let selected = 0;
let listed = null;
let described = null;

const chosenFilters = () => ({ source: source.value, verifier: verifier.value, filter: filter.value, search: search.value });
const open = (index, options) => go("states", { ...chosenFilters(), state: matches[index].id }, options);

function showStates(keys) {
  const filters = JSON.stringify([keys.source, keys.verifier, keys.filter, keys.search]);
  if (filters !== listed) {
    [listed, described] = [filters, null];
    setFilters(keys);
    listMatches();
  }
  const index = keys.state ? matches.findIndex((state) => state.id === keys.state) : 0;
  if (matches[index]) return select(index);
  list.children[selected]?.removeAttribute("aria-selected");
  described = null;
  const why = keys.state ? "The state that this link names is not on this page." : "No state matches these filters.";
  fill(byId("state"), [element("p.empty", why)]);
}

/** A value that is not on offer gives the first that is. */
function pick(menu, value) {
  menu.selectedIndex = Math.max(0, [...menu.options].findIndex((o) => o.value === value && !o.disabled));
}

function setFilters(keys) {
  pick(source, keys.source);
  const names = states.flatMap((state) => (state.source === source.value ? Object.keys(state.judges) : []));
  const verifiers = [...new Set(names)].filter((name) => name !== TEACHER);
  verifiers.sort((a, b) => b.startsWith("distilled") - a.startsWith("distilled"));
  verifier.replaceChildren(...verifiers.map((name) => new Option(name)));
  verifier.disabled = !verifiers.length;
  if (verifier.disabled) verifier.append(new Option("none was asked", TEACHER));
  pick(verifier, keys.verifier);
  const canDisagree = !verifier.disabled && names.includes(TEACHER);
  const isLive = verifier.value === "verifier";
  verifier.parentElement.hidden = isLive;
  const applies = { otherWinners: canDisagree, otherTop: canDisagree, changed: isLive, fallback: isLive };
  for (const option of filter.options) option.disabled = option.hidden = applies[option.value] === false;
  pick(filter, keys.filter);
  search.value = keys.search ?? "";
}

function listMatches() {
  const wanted = search.value.trim().toLowerCase();
  const holds = (texts) => texts.join("\n").toLowerCase().includes(wanted);
  const found = new Set(Object.keys(runs).filter((key) => holds([runs[key].id, runs[key].taskId, runs[key].task])));
  matches = states.filter((state) => {
    if (state.source !== source.value) return false;
    if (filter.value && !state.judges[verifier.value]?.[filter.value]) return false;
    return found.has(state.run) || holds(state.candidates);
  });
  byId("matches").textContent = count(matches.length, "state");
  list.replaceChildren();
  list.removeAttribute("aria-activedescendant");
  listThrough(0);
}

function listThrough(last) {
  const first = list.children.length;
  list.append(...matches.slice(first, last + ROWS_AT_A_TIME).map((state, n) => row(state, first + n)));
}

function row(state, index) {
  const { otherTop, otherWinners, invalid, changed, fallback } = state.judges[verifier.value] ?? {};
  const node = element(
    "div",
    element("p.clipped", start(runs[state.run].task) || start(runs[state.run].taskId)),
    element("small", `Turn ${state.step + 1} `),
    otherTop && badge("worse", "other top"),
    otherWinners && badge("plain", `${otherWinners} disputed`),
    changed && badge("distilled", "differs"),
    fallback && badge("worse", "fallback"),
    invalid && badge("zero-shot", `${invalid} invalid`),
  );
  return Object.assign(node, { id: `state-${index}`, role: "option", onclick: () => open(index) });
}

function select(index) {
  list.children[selected]?.removeAttribute("aria-selected");
  selected = index;
  listThrough(selected);
  const node = list.children[selected];
  node.ariaSelected = "true";
  list.setAttribute("aria-activedescendant", node.id);
  // scrollIntoView would move the whole page too.
  const lowest = node.offsetTop + node.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), node.offsetTop);
  if (described !== matches[selected]) fill(byId("state"), describe(matches[selected], verifier.value));
  described = matches[selected];
}

if (list) {
  views.push(showStates);
  const refilter = (options) => go("states", { ...chosenFilters(), state: "" }, options);
  source.onchange = verifier.onchange = filter.onchange = () => refilter();
  // Back undoes a whole search, not a letter of it.
  search.oninput = () => {
    const [, keys] = parse(location.hash);
    refilter({ replace: Boolean(keys.search && search.value && !keys.state) });
  };
  list.onscroll = () => {
    if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listThrough(list.children.length);
  };
  list.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity }[event.key];
    if (!move || !matches.length) return;
    event.preventDefault();
    open(Math.max(0, Math.min(selected + move, matches.length - 1)), { replace: event.repeat });
  };
}
