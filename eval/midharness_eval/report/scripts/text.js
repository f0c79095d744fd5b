// Building blocks. Every text enters the page as a text node, never as markup.

const byId = (id) => document.getElementById(id);
const { runs, states, changes } = JSON.parse(byId("data").textContent);

// Actions that are no shell command.
const LABELLED = /^\[(call|final answer|wait for more output)\]/;
// Control characters, and those that reorder text, which could disguise a command.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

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
const link = (href, text) => Object.assign(element("a", text), { href });

/** A shortened text arrives as its start, the count of characters left out, and its end. */
function whole(text) {
  if (!Array.isArray(text)) return visible(text);
  const gap = element("span.gap", `${count(text[1], "character")} left out`);
  return [visible(text[0]), gap, visible(text[2])];
}

function followUps([, , ...texts]) {
  return texts.map((text) => element("p.prose", element("b", "The user then said: "), whole(text)));
}

function terminal([command, output]) {
  const prompt = LABELLED.test(start(command)) ? "" : "$ ";
  const result = output === null ? element("span.gap", "No output was recorded.") : whole(output);
  return element("div.terminal", element("pre", prompt, whole(command)), element("pre", result));
}

const shownSteps = (steps) => steps.flatMap((step) => [...followUps(step), terminal(step)]);

/** They are built when opened, since a run can have thousands. */
function folded(steps, noun) {
  const node = element("details", element("summary", count(steps.length, noun)));
  node.addEventListener("toggle", () => node.append(...shownSteps(steps)), { once: true });
  return steps.length && node;
}

function fill(node, parts) {
  node.replaceChildren(...parts.flat().filter(Boolean));
}
