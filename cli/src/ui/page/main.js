// Asks for the status over and over, and draws it.

/** @import { Status, View } from "./status" */

import { conditions, heading, moves, nodes, totals } from "./cluster.js";
import { el, patch } from "./dom.js";
import { moment } from "./format.js";
import { consumers, topics } from "./kafka.js";
import { changelog, collections, shards } from "./mongodb.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 10_000;

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Map<string, number>} */
const steps = new Map();
/** @type {View} */
const view = {
  matches: (name) => name.toLowerCase().includes(filter.value.trim().toLowerCase()),
  steps: (list) => steps.get(list) ?? 0,
};
/** @type {{status: Status, at: number} | undefined} */
let latest;

function draw() {
  if (!latest) return;
  const { status } = latest;
  document.title = `${status.cluster} · Ballast`;
  patch(byId("heading"), heading(status));
  patch(byId("cluster"), [
    totals(status),
    conditions(status, view),
    nodes(status, view),
    moves(status, view),
    collections(status, view),
    el("div.pair", {}, topics(status, view), consumers(status, view)),
    el("div.pair", {}, shards(status, view), changelog(status, view)),
  ]);
}

/** @param {string} [cause] Why there is no contact. */
function showContact(cause) {
  const age = latest ? ` This is the cluster as of ${moment(latest.at)}.` : "";
  patch(byId("lost"), cause ? [document.createTextNode(`Lost contact: ${cause}.${age} Trying again.`)] : []);
  byId("lost").hidden = !cause;
  byId("contact").textContent = cause ? "No contact" : "Live";
  byId("contact").className = `pill ${cause ? "bad" : "good"}`;
  byId("cluster").classList.toggle("stale", Boolean(cause));
}

/** @returns {Promise<Status>} */
async function ask() {
  const answer = await fetch("status", { signal: AbortSignal.timeout(PATIENCE_MS) }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "no answer came in time" : "ballast ui is no longer running");
  });
  if (answer.status === 404) throw new Error("ballast ui has been restarted, and has a new address");
  if (!answer.ok) throw new Error(await answer.text());
  // A hashed bound has more digits than a JavaScript number keeps.
  return JSON.parse(await answer.text(), (_, value, context = { source: String(value) }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? { $numberLong: context.source } : value,
  );
}

async function follow() {
  const began = performance.now();
  try {
    if (!document.hidden || !latest) {
      latest = { status: await ask(), at: Date.now() };
      draw();
      showContact();
    }
  } catch (error) {
    showContact(error instanceof Error ? error.message : String(error));
  }
  // A large cluster takes longer to describe, and is asked less often.
  setTimeout(follow, Math.max(PAUSE_MS, performance.now() - began));
}

filter.addEventListener("input", draw);
document.addEventListener("click", ({ target }) => {
  const list = target instanceof HTMLElement && target.dataset.list;
  if (list) {
    steps.set(list, view.steps(list) + 1);
    draw();
  }
});
follow();
