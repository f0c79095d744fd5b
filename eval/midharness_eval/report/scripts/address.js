// The address holds all that is chosen, as in #states?filter=invalid, and the page follows it.

const views = [];

function parse(hash) {
  const [section, query] = hash.slice(1).split(/\?(.*)/s);
  return [section, Object.fromEntries(new URLSearchParams(query))];
}

/** The present address, with these keys changed. An empty value removes its key. */
function address(section, keys) {
  const kept = Object.entries({ ...parse(location.hash)[1], ...keys }).filter(([, value]) => value);
  return `#${section}${kept.length ? "?" : ""}${new URLSearchParams(kept)}`;
}

function go(section, keys, { replace = false } = {}) {
  const target = address(section, keys);
  if (target !== location.hash) history[replace ? "replaceState" : "pushState"]("seen", "", target);
  follow();
}

function follow({ scroll = false } = {}) {
  const [section, keys] = parse(location.hash);
  for (const show of views) show(keys);
  if (scroll) byId(section)?.scrollIntoView();
}

// The browser itself restores the scroll position of an address that it has seen.
onpopstate = (event) => follow({ scroll: !event.state });
document.onclick = (event) => {
  const target = event.target.closest("a[href^='#']");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [section, keys] = parse(target.hash);
  const leavesItsSection = target.closest("section")?.id !== section;
  go(section, keys);
  if (leavesItsSection) byId(section).scrollIntoView();
};
// This runs after the other scripts, which add their views.
queueMicrotask(() => follow({ scroll: true }));
