// The fleet map. The cells are on a canvas; the cursor and its card float above, so that moving them paints nothing.

import { h, render } from "../core/dom.js";
import { count, words } from "../core/format.js";
import { nodeHref } from "../core/route.js";
import { healthOf, stateOf } from "../parts/looks.js";
import { icon } from "../parts/widgets.js";
import { arrange, cellAt, neighbour } from "./layout.js";
import { paint } from "./paint.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const EVERY_NODE = { key: "", test: () => true };
const CARD_HEIGHT = 100;
const KEYS = "Arrow keys move, N and P go to the next and previous node that needs a look, and Enter opens a node.";

export class FleetMap {
  element = document.createElement("div");
  #canvas = document.createElement("canvas");
  #shown = { nodes: [], height: 0, filter: EVERY_NODE };
  #painted = [];
  #layout = arrange([], 0, 0);
  #cursor;

  constructor() {
    Object.assign(this.element, { className: "map", tabIndex: 0, role: "application" });
    const on = (event, listener) => this.element.addEventListener(event, listener);
    on("keydown", (event) => this.#press(event));
    on("pointermove", (event) => event.pointerType === "mouse" && this.#point(this.#under(event)));
    on("pointerleave", (event) => event.pointerType === "mouse" && this.#point(undefined));
    on("click", (event) => this.#click(event));
    on(
      "focus",
      () =>
        this.element.matches(":focus-visible") && this.#move(this.#cursor ?? this.#notable(1) ?? this.#layout.cells[0]),
    );
    on("blur", () => this.#point(undefined));
    // In the next frame, as painting changes the height that is being observed.
    new ResizeObserver(() => requestAnimationFrame(() => this.#paint())).observe(this.element);
  }

  /** `filter` is `{key, test}`. It paints only if something has changed. */
  show(nodes, { height, filter = EVERY_NODE }) {
    this.#shown = { nodes, height, filter };
    this.element.ariaLabel = `Map of ${count(nodes.length, "node")}. ${KEYS}`;
    queueMicrotask(() => this.#paint()); // once it is in the page, and has a width
    return this.element;
  }

  #paint() {
    const { nodes, height, filter } = this.#shown;
    const width = this.element.clientWidth;
    const { theme } = document.documentElement.dataset; // that of the colours, which can lag behind the system's
    const inputs = [nodes, width, height, filter.key, theme, devicePixelRatio];
    if (!width || inputs.every((input, index) => input === this.#painted[index])) return;
    this.#painted = inputs;
    this.#layout = arrange(nodes, width, height);
    this.#canvas.style.height = `${this.#layout.height}px`;
    this.#point(this.#layout.cells.find((cell) => cell.node.name === this.#cursor?.node.name));
    paint(this.#canvas, this.#layout, filter.test);
  }

  #point(cell) {
    this.#cursor = cell;
    const { size, width } = this.#layout;
    const vars = cell && { x: `${cell.x}px`, y: `${cell.y}px`, size: `${size}px`, across: cell.x / width };
    const isLow = cell && this.element.getBoundingClientRect().top + cell.y + size + CARD_HEIGHT > innerHeight;
    this.element.classList.toggle("pointing", Boolean(cell));
    render(
      this.element,
      this.#canvas,
      cell && h(".map-cursor", { vars }),
      h(".map-card", { role: "status", vars, class: isLow && "above" }, cell && card(cell.node)),
    );
  }

  #move(cell) {
    if (!cell) return;
    this.#point(cell);
    this.element.querySelector(".map-cursor").scrollIntoView({ block: "nearest" });
  }

  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { cells } = this.#layout;
    const actions = {
      Home: () => this.#move(cells[0]),
      End: () => this.#move(cells.at(-1)),
      n: () => this.#move(this.#notable(1)),
      p: () => this.#move(this.#notable(-1)),
      Enter: () => this.#open(this.#cursor),
      Escape: () => this.#point(undefined),
    };
    const arrow = ARROWS[event.key];
    const action = actions[event.key] ?? actions[event.key.toLowerCase()];
    if (arrow) this.#move(this.#cursor ? neighbour(this.#layout, this.#cursor, ...arrow) : cells[0]);
    else if (action) action();
    else return;
    event.preventDefault();
  }

  /** A finger has no hover and covers several cells, so its first tap only shows the card. */
  #click(event) {
    const cell = this.#under(event);
    if (event.target.closest(".map-card")) this.#open(this.#cursor);
    else if (cell === this.#cursor) this.#open(cell);
    else this.#point(cell);
  }

  #open(cell) {
    if (!cell) return;
    this.#point(undefined);
    location.hash = nodeHref(cell.node.name);
  }

  #under({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return cellAt(this.#layout, clientX - left, clientY - top);
  }

  /** The next cell, going round, that the filter chooses; or with no filter, that is not simply running. */
  #notable(step) {
    const { key, test } = this.#shown.filter;
    const cells = step > 0 ? this.#layout.cells : this.#layout.cells.toReversed();
    const after = cells.indexOf(this.#cursor) + 1;
    const notable = ({ node }) => (key ? test(node) : stateOf(node) !== "running");
    return cells.slice(after).find(notable) ?? cells.find(notable);
  }
}

function card(node) {
  const notes = [
    words(node.status),
    healthOf(node) !== "ok" && `health ${healthOf(node)}`,
    node.held && "held",
    node.agent !== "reporting" && (node.agent === "none" ? "no agent" : `agent ${node.agent}`),
  ];
  return [
    h("strong", icon(stateOf(node)), node.name),
    h("p", notes.filter(Boolean).join(" · ")),
    h("p.muted", `pool ${node.pool}`, node.rack && ` · rack ${node.rack}`),
  ];
}
