// Drawing a layout on a canvas. Healthy nodes are plain and quiet, so that every other kind stands out by its mark.

import { number } from "../core/format.js";
import { lookOf, MARKS, stateOf } from "../parts/looks.js";

const DIMMED = 0.2;
const ROUNDED_FROM = 9;
const NUMBERED_FROM = 28;
const MOST_PIXELS = 16_000_000; // a phone refuses a larger canvas

/** Nodes that `chosen` rejects are dimmed. */
export function paint(canvas, layout, chosen) {
  const { width, height, size } = layout;
  const scale = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (width * height)));
  const colour = palette(canvas);
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const context = canvas.getContext("2d");

  // Each state is drawn once and then stamped. The smallest plain cells, of which there are thousands, cost still
  // less as squares.
  const stamps = {};
  const pixels = Math.round(size * scale);
  context.fillStyle = colour("calm");
  for (const { node, x, y } of layout.cells) {
    const [state, left, top] = [stateOf(node), Math.round(x * scale), Math.round(y * scale)];
    context.globalAlpha = chosen(node) ? 1 : DIMMED;
    if (state === "running" && size < ROUNDED_FROM) context.fillRect(left, top, pixels, pixels);
    else context.drawImage((stamps[state] ??= stamp(state, pixels, colour)), left, top);
  }
  const family = getComputedStyle(canvas).fontFamily;
  context.globalAlpha = 1;
  context.scale(scale, scale);
  writeTitles(context, layout.titles, family, colour);
  if (size >= NUMBERED_FROM) writeNumbers(context, layout, chosen, family, colour);
}

/** In a small fleet, a plain cell has room for the end of its node's name. */
function writeNumbers(context, { cells, size }, chosen, family, colour) {
  Object.assign(context, { font: `500 11px ${family}`, fillStyle: colour("on-calm"), textAlign: "center" });
  for (const { node, x, y } of cells.filter((cell) => stateOf(cell.node) === "running" && chosen(cell.node))) {
    context.fillText(/\d{0,3}$/.exec(node.name)[0], x + size / 2, y + size / 2 + 4);
  }
}

/** Resolves the style sheet's colours for the present theme. */
function palette(element) {
  const known = {};
  return (name) => {
    if (!known[name]) {
      element.style.color = `var(--${name})`;
      known[name] = getComputedStyle(element).color;
    }
    return known[name];
  };
}

function stamp(state, pixels, colour) {
  const { tone, mark } = lookOf(state);
  const picture = new OffscreenCanvas(pixels, pixels);
  const context = picture.getContext("2d");
  context.scale(pixels / 16, pixels / 16);
  context.fillStyle = colour(state === "running" ? "calm" : `${tone}-fill`);
  context.roundRect(0, 0, 16, 16, 3.5);
  context.fill();
  if (state !== "running") {
    if (pixels < 14) context.transform(1.3, 0, 0, 1.3, -2.4, -2.4); // a small cell needs a larger mark
    Object.assign(context, {
      strokeStyle: colour(`on-${tone}`),
      lineWidth: pixels < 9 ? 1.3 : 1.9,
      lineCap: "round",
      lineJoin: "round",
    });
    context.stroke(new Path2D(MARKS[mark]));
  }
  return picture.transferToImageBitmap();
}

function writeTitles(context, titles, family, colour) {
  let current; // setting a font is slow, and hundreds of racks have the same
  const write = (text, x, y, font, shade, room) => {
    if (font !== current) Object.assign(context, { font: `${font} ${family}`, fillStyle: colour(shade) });
    current = font;
    context.fillText(shortened(context, text, room), x, y);
  };
  for (const { kind, text, size, x, y, width } of titles) {
    if (kind === "rack") {
      write(text, x, y + 11, "10.5px", "muted", width - 2);
    } else {
      write(text, x, y + 14, "600 13px", "text", width - 60);
      write(number(size), Math.min(context.measureText(text).width, width - 60) + 8, y + 14, "12px", "muted", 52);
    }
  }
}

/** From the front, since names that differ mostly do so at the end. */
function shortened(context, text, room) {
  let shown = text;
  for (let cut = 1; cut < text.length && context.measureText(shown).width > room; cut++) shown = `…${text.slice(cut)}`;
  return shown;
}
