// The cluster as a whole: its totals, conditions, nodes and moves.

/** @import { Move, Node, Status, View } from "./status" */

import { bar, el, name, pill, section, some, table } from "./dom.js";
import { count, counted, duration, health, key, leads, most, size, sum } from "./format.js";
import { colours } from "./mongodb.js";

/** The conditions that are good when true. Any other is there only while something is amiss. */
const STANDING = ["Ready", "Applied", "Balanced"];
/** With more nodes than this, each gets a smaller card. */
const ROOMY_NODES = 12;
const DISK_WARNING = 0.85;

/** @param {Status} status */
export function heading({ cluster, ready, balanced, operator }) {
  return [
    el("h1", {}, cluster),
    ready ? pill("Ready", "good") : pill("Not ready", "bad"),
    balanced ? pill("Balanced", "good") : pill("Not balanced", "warn"),
    el("span.quiet.name", {}, operator && `operator ${operator}`),
  ];
}

/** @param {Status} status */
export function totals(status) {
  const groups = [...status.shards, ...status.topics.flatMap((topic) => topic.partitions)];
  const [leaderless, short] = ["bad", "warn"].map((tone) => groups.filter((it) => health(it) === tone).length);
  const down = status.nodes.filter((node) => !node.up).length;
  const stored = sum(status.nodes, (node) => node.bytes);
  const lag = sum(status.consumerGroups, (group) => group.lag);
  const tiles = [
    ["Nodes up", `${status.nodes.length - down} of ${status.nodes.length}`, down ? "bad" : ""],
    ["Partitions and shards", count(groups.length), ""],
    ["Without a leader", count(leaderless), leaderless ? "bad" : ""],
    ["Under-replicated", count(short), short ? "warn" : ""],
    ["Data, all copies", size(stored), ""],
    ["Consumer lag", count(lag), ""],
  ];
  const drawn = tiles.map(([label, value, tone]) => el(`div.tile.${tone}`, {}, label, el("b", {}, value)));
  return el("div", { id: "totals" }, drawn);
}

/** @param {Status} status @param {View} view */
export function conditions(status, view) {
  const ofResources = status.resources.flatMap((resource) =>
    resource.conditions
      .filter((condition) => !condition.status || !STANDING.includes(condition.type))
      .map(({ type, reason, message, moving }) => {
        const tone = moving ? "busy" : type === "Ready" || type === "PossibleLoss" ? "bad" : "warn";
        return { tone, reason, about: `${resource.kind} ${resource.name}`, message };
      }),
  );
  const ofNodes = status.nodes.flatMap(({ name: about, problem: message }) =>
    message ? [{ tone: "bad", reason: "Refused", about, message }] : [],
  );
  // One cause often shows in several conditions of a resource. The first is the gravest.
  const all = [...ofNodes, ...ofResources].filter(
    (it, index, all) => it.about !== all[index - 1]?.about || it.message !== all[index - 1]?.message,
  );
  const rows = some(view, "conditions", 5, all, (shown) =>
    shown.map((it) => el("p.condition", {}, pill(it.reason, it.tone), el("b", {}, it.about), it.message)),
  );
  const drawn = section("conditions", "Conditions", "", rows);
  drawn.hidden = all.length === 0;
  return drawn;
}

/** @param {Status} status @param {View} view */
export function nodes(status, view) {
  const zones = [...new Set(status.nodes.map((node) => node.zone))].sort();
  const isRoomy = status.nodes.length <= ROOMY_NODES;
  const busiest = most(status.nodes, (node) => node.replicas);
  const colour = colours(status);
  const shardsOn = (/** @type {Node} */ { id }) =>
    status.shards
      .filter((shard) => isRoomy && shard.replicas.includes(id))
      .map((shard) => {
        const role = leads(shard, id) ? "leader" : shard.inSync.includes(id) ? "follower" : "behind";
        return el(`span.chip.${role}`, { style: colour(shard.name), title: role }, shard.name);
      });
  const draw = (/** @type {string} */ zone) => {
    const members = status.nodes.filter((node) => node.zone === zone).sort((a, b) => Number(a.up) - Number(b.up));
    const cards = some(view, `zone ${zone}`, 40, members, (shown) => {
      const drawn = shown.map((node) => card(node, busiest, shardsOn(node)));
      return el(`div.cards.${isRoomy ? "" : "compact"}`, {}, drawn);
    });
    return el("div.zone", {}, el("h3", {}, zone || "no zone", el("small", {}, counted(members.length, "node"))), cards);
  };
  return section("nodes", "Nodes", "a solid colour marks what a node leads", el("div.zones", {}, zones.map(draw)));
}

/** @param {Node} node @param {number} busiest @param {HTMLElement[]} chips */
function card(node, busiest, chips) {
  const { disk } = node;
  const [state, tone] = stateOf(node);
  const used = disk ? 1 - disk.free / disk.bytes : 0;
  const roles = bar(node.replicas, busiest, "pale");
  roles.append(...bar(node.leaders, busiest).children);
  return el(
    `div.node.${tone}`,
    { title: `${node.name}: node ${node.id} in pool ${node.pool}` },
    el("div.row", {}, el("b.name", {}, node.name), el("span.quiet.detail", {}, `node ${node.id}`), pill(state, tone)),
    el(
      "div.row",
      {},
      `leads ${count(node.leaders)} of ${count(node.replicas)}`,
      el("span.detail", {}, size(node.bytes)),
    ),
    roles,
    disk
      ? el("div.row", {}, `disk ${Math.round(100 * used)}%`, el("span.detail", {}, `${size(disk.free)} free`))
      : el("div.row", {}, "disk unknown"),
    bar(used, 1, disk?.full ? "bad" : used > DISK_WARNING ? "warn" : "plain"),
    chips.length > 0 && el("div.chips", {}, chips),
  );
}

/** @param {Node} node */
function stateOf(node) {
  if (!node.up) return ["down", "bad"];
  if (node.disk?.full) return ["full", "bad"];
  return node.leaving ? ["leaving", "warn"] : ["up", "good"];
}

/** @param {Status} status @param {View} view */
export function moves(status, view) {
  const header = ["Moving", "From", "To", "Phase", "Progress", "#Copied", "#Left"];
  const rows = some(view, "moves", 10, status.moves, (shown) => table(header, shown.map(moveRow)));
  const drawn = section("moves", "Running moves", count(status.moves.length), rows);
  drawn.hidden = status.moves.length === 0;
  return drawn;
}

/** @param {Move} move */
function moveRow(move) {
  const part =
    move.kind === "chunk" ? ` at ${key(move.min)}` : move.partition === undefined ? "" : `/${move.partition}`;
  const isCopying = ["CLONE", "COPY"].includes(move.phase);
  return [
    name(`${move.kind} of ${move.name}${part}`),
    move.from ?? "–",
    move.to ?? "–",
    pill(move.phase.toLowerCase(), "busy"),
    isCopying ? bar(move.bytesDone, move.bytes) : bar(1, 1),
    `${size(move.bytesDone)} of ${size(move.bytes)}`,
    move.secondsLeft === null ? "–" : duration(move.secondsLeft),
  ];
}
