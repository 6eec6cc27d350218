// Fetches this page again every two seconds, and changes only what differs. Elements that stay
// keep their focus, their typed text, their selection and their place in the scroll.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 5000;
const TYPING_MS = 150;

const content = document.getElementById("content");
const button = document.getElementById("live");
const banner = document.getElementById("stopped");
let updatedAt = new Date();
let paused = false;
let turn = 0; // only the latest request may change the page
let timer;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// A child is paired with the old one of its id, or else with the next of its kind.
function patchChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(keyOf(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  // Moving an element takes its focus away, so the others move around that one.
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

function show(state) {
  button.className = state.toLowerCase();
  button.textContent = state;
  const since = `These figures are from ${updatedAt.toLocaleString()}.`;
  const text = {
    Live: "",
    Paused: `Updates are paused. ${since}`,
    Stopped: `Updates have stopped: banditd does not answer. ${since} Still trying.`,
  }[state];
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
}

async function fetchPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function update() {
  const mine = ++turn;
  const page = await fetchPage().catch(() => null);
  if (mine !== turn) return;
  const fresh = page?.getElementById("content"); // a proxy's error page has none
  if (fresh) {
    patchChildren(content, fresh);
    document.title = page.title;
    updatedAt = new Date();
  }
  show(paused ? "Paused" : fresh ? "Live" : "Stopped");
  if (!paused && !document.hidden) updateIn(INTERVAL_MS);
}

function updateIn(delayMs) {
  turn++;
  clearTimeout(timer);
  timer = setTimeout(update, delayMs);
}

function search(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(filled)}`);
  updateIn(TYPING_MS);
}

content.addEventListener("input", (event) => search(event.target.form));
content.addEventListener("submit", (event) => {
  event.preventDefault();
  search(event.target);
});
button.addEventListener("click", () => {
  paused = !paused;
  if (!paused) return updateIn(0);
  turn++;
  clearTimeout(timer);
  show("Paused");
});
document.addEventListener("visibilitychange", () => {
  if (!paused && !document.hidden) updateIn(0);
});
document.addEventListener("keydown", (event) => {
  const field = document.getElementById("q");
  if (event.key === "/" && field && event.target !== field) {
    event.preventDefault();
    field.focus();
  }
});
document.getElementById("to-terms").addEventListener("click", () => {
  document.getElementById("terms").open = true;
});

button.hidden = false;
show("Live");
updateIn(INTERVAL_MS);
