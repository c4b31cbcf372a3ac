// Collections, shards and the changelog.

/** @import { Change, Collection, Move, Shard, Status, View } from "./status" */

import { el, name, pill, section, some, table } from "./dom.js";
import { count, counted, describe, key, leads, moment, most, rank, size } from "./format.js";

/** Steps of this many degrees keep the hues of neighbours apart, however many there are. */
const GOLDEN_ANGLE = 137.5;
const AXIS_LABELS = 6;
const LEGEND_SHARDS = 16;

/** Gives the style that colours something by its shard. @param {Status} status */
export function colours({ shards }) {
  const hues = new Map(shards.map((shard, index) => [shard.name, (255 + index * GOLDEN_ANGLE) % 360]));
  return (/** @type {string} */ shard) => `--hue: ${hues.get(shard) ?? 0};`;
}

/** @param {Status} status @param {View} view */
export function collections(status, view) {
  const colour = colours(status);
  const matching = status.collections.filter((it) => view.matches(it.name));
  matching.sort((a, b) => Number(b.shardKey.length > 0) - Number(a.shardKey.length > 0));
  const drawn = some(view, "collections", 6, matching, (shown) => shown.map((it) => range(it, status.moves, colour)));
  const legend = status.shards
    .slice(0, LEGEND_SHARDS)
    .map((shard) => el("span.chip.leader", { style: colour(shard.name) }, shard.name));
  const note = "chunks in key order; height is size, and stripes mark a move";
  return section("collections", "Collections", note, matching.length > 0 && el("div.chips", {}, legend), drawn);
}

/** @param {Collection} collection @param {Move[]} moves @param {(shard: string) => string} colour */
function range(collection, moves, colour) {
  const { shardKey, chunkCount, jumboCount, sample } = collection;
  const fields = shardKey.map(({ field, hashed }) => field + (hashed ? " (hashed)" : "")).join(", ");
  const facts = [
    fields ? `by ${fields}` : "unsharded",
    collection.kind !== "Leader" && collection.kind,
    collection.conflicts && counted(collection.conflicts, "conflict"),
    counted(chunkCount, "chunk"),
    sample && sample.length < chunkCount && `${sample.length} drawn, at even steps`,
    jumboCount > 0 && `${count(jumboCount)} jumbo`,
    size(collection.bytes),
  ];
  const drawn = sample
    ? sample.map((shard) => el("i", { style: colour(shard), title: shard }))
    : chunks(collection, moves, colour);
  return el(
    "div.item",
    {},
    el("div.row", {}, el("b.name", {}, collection.name), el("span.quiet.name", {}, facts.filter(Boolean).join(" · "))),
    el(`div.range.${fields ? "" : "whole"}.${drawn.length > 250 ? "dense" : ""}`, {}, drawn),
    fields && !sample && axis(collection),
  );
}

/** @param {Collection} collection @param {Move[]} moves @param {(shard: string) => string} colour */
function chunks({ name: collection, chunks }, moves, colour) {
  const own = moves.filter((move) => move.kind === "chunk" && move.name === collection);
  const heading = new Map(own.map((move) => [key(move.min), move.to]));
  const largest = most(chunks, (chunk) => chunk.bytes ?? 0);
  const bounds = [...chunks.map((chunk) => key(chunk.min)), "max"];
  return chunks.map((chunk, index) => {
    const to = heading.get(bounds[index]);
    const height = largest ? 20 + (80 * (chunk.bytes ?? 0)) / largest : 100;
    const title = [
      `${bounds[index]} to ${bounds[index + 1]}`,
      to ? `${chunk.shard}, moving to ${to}` : chunk.shard,
      chunk.bytes === null ? "not yet measured" : size(chunk.bytes) + (chunk.jumbo ? ", jumbo" : ""),
    ].join("\n");
    const style = `${colour(chunk.shard)} height: ${height.toFixed(0)}%`;
    return el(`i.${to ? "moving" : ""}.${chunk.jumbo ? "jumbo" : ""}`, { style, title });
  });
}

/** Each label starts under the chunk that it is the lower bound of. @param {Collection} collection */
function axis({ chunks }) {
  const step = Math.ceil(chunks.length / AXIS_LABELS);
  const labels = chunks
    .filter((_, index) => index % step === 0)
    .map((chunk, index) => {
      const [text, width] = [key(chunk.min), Math.min(step, chunks.length - index * step) / chunks.length];
      return el("span.name", { style: `width: ${(100 * width).toFixed(3)}%`, title: text }, text);
    });
  return el("div.axis", {}, labels);
}

/** @param {Status} status @param {View} view */
export function shards(status, view) {
  const colour = colours(status);
  const replica = (/** @type {Shard} */ shard, /** @type {number} */ node) => {
    const tone = leads(shard, node) ? "leads" : shard.inSync.includes(node) ? "good" : "warn";
    return el(`span.cell.${tone}`, { title: describe(shard) }, String(node));
  };
  const row = (/** @type {Shard} */ shard) => [
    [el("span.chip.leader", { style: colour(shard.name) }, shard.name), shard.draining && pill("draining", "warn")],
    shard.zone ?? "–",
    el(
      "div.cells",
      {},
      shard.replicas.map((node) => replica(shard, node)),
      shard.leader === null && pill(shard.kind === "Leader" ? "no leader" : "not whole", "bad"),
    ),
    count(shard.chunks),
    size(shard.bytes),
  ];
  const worstFirst = [...status.shards].sort((a, b) => rank(a) - rank(b));
  const header = ["Shard", "Zone", "Replicas", "#Chunks", "#Size"];
  const drawn = some(view, "shards", 10, worstFirst, (shown) => table(header, shown.map(row)));
  return section("shards", "Shards", "solid is the leader, and amber is behind", drawn);
}

/** @param {Status} status @param {View} view */
export function changelog(status, view) {
  const row = (/** @type {Change} */ change) => [
    moment(change.at),
    [name(change.collection), el("span.name.quiet", { title: key(change.min) }, `at ${key(change.min)}`)],
    [change.what, change.failure && el("span.name.failure", { title: change.failure }, change.failure)],
    change.reason,
  ];
  const matching = status.changelog.filter((change) => view.matches(change.collection));
  const header = ["Time", "Chunk", "Change", "Reason"];
  const drawn = some(view, "changelog", 8, matching, (shown) => table(header, shown.map(row)));
  return section("changelog", "Changelog", "newest first", drawn);
}
