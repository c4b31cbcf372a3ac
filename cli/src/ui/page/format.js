// Amounts and keys for people.

/** @import { Bound, Group, Shard } from "./status" */

const GROUPED = new Intl.NumberFormat("en");

/** @param {number} number */
export function count(number) {
  return GROUPED.format(number);
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {number} milliseconds Since 1970. */
export function moment(milliseconds) {
  const date = new Date(milliseconds);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

/** The values of a chunk's bound. @param {Bound | undefined} bound */
export function key(bound) {
  const texts = Object.values(bound ?? {}).map((value) => {
    const text = Object(value).$numberLong ?? JSON.stringify(value);
    return { '{"$minKey":1}': "min", '{"$maxKey":1}': "max" }[String(text)] ?? text;
  });
  return texts.join(", ") || "min";
}

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export function sum(items, amount) {
  return items.reduce((total, item) => total + amount(item), 0);
}

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export function most(items, amount) {
  return items.reduce((highest, item) => Math.max(highest, amount(item)), 0);
}

/** @param {Group} group */
export function health(group) {
  if (group.leader === null) return "bad";
  return group.underReplicated ? "warn" : "good";
}

/** Whether the node takes the shard's writes. @param {Shard} shard @param {number} node */
export function leads(shard, node) {
  return shard.kind === "AnyReplica" ? shard.inSync.includes(node) : shard.leader === node;
}

/** Orders groups by their trouble, the worst first. @param {Group} group */
export function rank(group) {
  return { bad: 0, warn: 1, good: 2 }[health(group)];
}

/** @param {Group} group */
export function describe(group) {
  const leader = group.leader === null ? `no leader: ${group.waiting ?? "unknown"}` : `leader: node ${group.leader}`;
  return `${leader}\nreplicas: ${group.replicas.join(", ")}\nin sync: ${group.inSync.join(", ")}\n${size(group.bytes)}`;
}
