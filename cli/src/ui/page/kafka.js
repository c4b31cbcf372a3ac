// Topics and consumer groups.

/** @import { ConsumerGroup, Status, Topic, View } from "./status" */

import { bar, el, name, section, some, table } from "./dom.js";
import { count, counted, describe, health, most, rank, size, sum } from "./format.js";

/** @param {Status} status @param {View} view */
export function topics(status, view) {
  const trouble = (/** @type {Topic} */ topic) => most(topic.partitions, (partition) => 2 - rank(partition));
  const matching = status.topics.filter((topic) => view.matches(topic.name)).sort((a, b) => trouble(b) - trouble(a));
  const drawn = some(view, "topics", 8, matching, (shown) => shown.map((topic) => partitions(topic, view)));
  return section("topics", "Topics", "a square is a partition, with its leader's number", drawn);
}

/** @param {Topic} topic @param {View} view */
function partitions(topic, view) {
  const worstFirst = [...topic.partitions].sort((a, b) => rank(a) - rank(b));
  const cells = some(view, `topic ${topic.name}`, 72, worstFirst, (shown) =>
    shown
      .sort((a, b) => a.partition - b.partition)
      .map((it) => {
        const title = `partition ${it.partition}\n${describe(it)}`;
        return el(`span.cell.${health(it)}`, { title }, String(it.leader ?? "!"));
      }),
  );
  const bytes = sum(topic.partitions, (partition) => partition.bytes);
  const facts = el("span.quiet", {}, `${counted(topic.partitions.length, "partition")} · ${size(bytes)}`);
  return el("div.item", {}, el("div.row", {}, el("b.name", {}, topic.name), facts), el("div.cells", {}, cells));
}

/** @param {Status} status @param {View} view */
export function consumers({ consumerGroups, consumerGroupCount }, view) {
  const matching = consumerGroups.filter((group) => [group, ...group.topics].some((it) => view.matches(it.name)));
  const furthest = most(matching, (group) => group.lag);
  const row = (/** @type {ConsumerGroup} */ group) => {
    const title = group.topics.map((topic) => `${topic.name}: ${count(topic.lag)}`).join("\n");
    const read = el("span.name.quiet", { title }, group.topics.map((topic) => topic.name).join(", "));
    return [[name(group.name), read], count(group.members), count(group.lag), bar(group.lag, furthest)];
  };
  const header = ["Group", "#Members", "#Lag", ""];
  const drawn = some(view, "consumers", 10, matching, (shown) => table(header, shown.map(row)));
  const cut = `the ${count(consumerGroups.length)} furthest behind of ${count(consumerGroupCount)}`;
  const note = consumerGroupCount > consumerGroups.length ? cut : "lag in records";
  return section("consumers", "Consumer groups", note, drawn);
}
