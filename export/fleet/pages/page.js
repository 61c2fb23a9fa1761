"use strict";
const ASK_EVERY_MS = 700, GIVE_UP_AFTER_MS = 5000, MORE_ROWS = 200;
const byId = id => document.getElementById(id), all = selector => [...document.querySelectorAll(selector)];
const isLive = "live" in document.body.dataset, wanted = new URLSearchParams(isLive ? location.search : "");
let isPressed = false, asked = 0;

// The server renders the page again. Forms lie outside the parts that are replaced, so typing is never lost.
async function refresh() {
  const number = ++asked;
  try {
    const reply = await fetch(location.href, {signal: AbortSignal.timeout(GIVE_UP_AFTER_MS)});
    if (reply.status === 401) return location.reload();
    if (!reply.ok) throw new Error();
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    byId("cut-off").hidden = true;
    if (number !== asked || isPressed) return;
    for (const part of all("[data-part]")) {
      const next = fresh.getElementById(part.id);
      if (next && next.innerHTML !== part.innerHTML) part.replaceWith(next);
    }
  } catch {
    byId("cut-off").hidden = false;
  }
}

// A file has no server, so it narrows what it holds.
function narrow() {
  const words = (wanted.get("q") ?? "").trim().toLowerCase(), need = wanted.get("need");
  const shown = Number(wanted.get("rows") ?? byId("rows").dataset.first), rows = all("#rows .row");
  const found = rows.filter(row => row.dataset.words.includes(words) && (!need || row.dataset.group === need));
  const names = new Set(found.map(row => row.dataset.vehicle)), first = new Set(found.slice(0, shown));
  for (const row of rows) row.hidden = !first.has(row);
  for (const {dataset, style} of all("#fleet .card")) {
    const isFound = (dataset.words?.includes(words) ?? true) && (!dataset.vehicle || names.has(dataset.vehicle) || !need && dataset.words);
    style.display = isFound ? "" : "none";
  }
  for (const button of all("#needs button")) button.ariaPressed = button.dataset.need === need;
  byId("none").hidden = found.length > 0;
  byId("more").hidden = found.length <= shown;
}

function choose(name, value) {
  wanted.delete("rows");
  if (value) wanted.set(name, value); else wanted.delete(name);
  if (!isLive) return narrow();
  history.replaceState(null, "", `?${wanted}`);
  refresh();
}

document.onpointerdown = () => isPressed = true;
document.onpointerup = document.onpointercancel = () => isPressed = false;
document.oninput = ({target}) => target.id === "search" && choose("q", target.value);
document.onclick = ({target}) => {
  const need = target.closest("#needs button")?.dataset.need;
  if (need) choose("need", need === wanted.get("need") ? "" : need);
  if (target.id === "more") choose("rows", all("#rows .row:not([hidden])").length + MORE_ROWS);
  if (target.id === "print") print();
};

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, ASK_EVERY_MS);
}

if (isLive) setTimeout(follow, ASK_EVERY_MS);
else if (byId("rows")) narrow();
