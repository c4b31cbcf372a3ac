// Builds elements. Strings only ever become text nodes or attribute values.

/** @import { View } from "./status" */
/** @typedef {Node | string | false | undefined | null} Child */

import { count } from "./format.js";

/**
 * @param {string} name A tag, then classes, as in `div.card.wide`.
 * @param {Record<string, string | false | undefined>} attributes
 * @param {(Child | Child[])[]} children
 */
export function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".").filter(Boolean);
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value) setAttribute(element, key, value);
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/** @param {HTMLElement} element @param {string} key @param {string} value */
function setAttribute(element, key, value) {
  // The content security policy refuses a style that is set as an attribute.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

/**
 * Changes only what differs, so that a tooltip, a selection or the focus outlasts a refresh.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const present = [...parent.childNodes];
  for (const surplus of present.slice(wanted.length)) surplus.remove();
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (!old) {
      parent.appendChild(fresh);
    } else if (old instanceof HTMLElement && fresh instanceof HTMLElement && old.tagName === fresh.tagName) {
      for (const key of old.getAttributeNames()) {
        if (!fresh.hasAttribute(key)) old.removeAttribute(key);
      }
      for (const { name, value } of fresh.attributes) {
        if (old.getAttribute(name) !== value) setAttribute(old, name, value);
      }
      patch(old, [...fresh.childNodes]);
    } else if (!old.isEqualNode(fresh)) {
      old.replaceWith(fresh);
    }
  });
}

/** @param {string} id @param {string} title @param {string} note @param {(Child | Child[])[]} children */
export function section(id, title, note, ...children) {
  return el("section", { id }, el("h2", {}, title, el("small", {}, note)), ...children);
}

/** @param {string} text @param {string} tone */
export function pill(text, tone) {
  return el(`span.pill.${tone}`, {}, text);
}

/** @param {number} part @param {number} whole */
export function bar(part, whole, tone = "") {
  const percent = part > 0 ? Math.max(1, Math.min(100, (100 * part) / whole)) : 0;
  return el(`div.bar.${tone}`, {}, el("i", { style: `width: ${percent.toFixed(1)}%` }));
}

/** A name that may be long. @param {string} text */
export function name(text) {
  return el("span.name", { title: text }, text);
}

/** @param {string[]} header One that starts with `#` is over numbers. @param {(Child | Child[])[][]} rows */
export function table(header, rows) {
  const kind = header.map((title) => (title.startsWith("#") ? "number" : ""));
  const titles = header.map((title, column) => el(`th.${kind[column]}`, {}, title.replace("#", "")));
  const cells = rows.map((row) => row.map((cell, column) => el(`td.${kind[column]}`, {}, cell)));
  const body = cells.map((row) => el("tr", {}, row));
  return el("div.scroll", {}, el("table", {}, el("thead", {}, el("tr", {}, titles)), el("tbody", {}, body)));
}

/**
 * Draws the start of a list, with a button for more.
 * @template T
 * @param {View} view
 * @param {string} list
 * @param {number} step
 * @param {T[]} items
 * @param {(shown: T[]) => Child | Child[]} draw
 * @returns {Child[]}
 */
export function some(view, list, step, items, draw) {
  if (items.length === 0) return [el("p.quiet", {}, "None")];
  const shown = items.slice(0, step * (1 + view.steps(list)));
  const rest = items.length - shown.length;
  const more = rest > 0 && el("button", { type: "button", "data-list": list }, `Show more (${count(rest)} left)`);
  return [draw(shown), more].flat();
}
