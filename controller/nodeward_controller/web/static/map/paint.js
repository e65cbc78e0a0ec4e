// Drawing a layout on a canvas. Healthy nodes are plain and quiet, so that every other kind stands out by its mark.

import { number } from "../core/format.js";
import { lookOf, MARKS, stateOf } from "../parts/looks.js";

const DIMMED = 0.14;
const MOST_PIXELS = 16_000_000; // a phone refuses a larger canvas

/** Nodes that `chosen` rejects are dimmed. */
export function paint(canvas, layout, chosen) {
  const { width, height, size } = layout;
  const scale = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (width * height)));
  const colour = palette(canvas);
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const context = canvas.getContext("2d");

  // Stamping one picture for each state is several times faster than filling a path for each node.
  const stamps = {};
  for (const { node, x, y } of layout.cells) {
    const state = stateOf(node);
    context.globalAlpha = chosen(node) ? 1 : DIMMED;
    stamps[state] ??= stamp(state, Math.round(size * scale), colour);
    context.drawImage(stamps[state], Math.round(x * scale), Math.round(y * scale));
  }
  context.globalAlpha = 1;
  context.scale(scale, scale);
  writeTitles(context, layout.titles, getComputedStyle(canvas).fontFamily, colour);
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
    Object.assign(context, { strokeStyle: colour(`on-${tone}`), lineWidth: 1.9, lineCap: "round", lineJoin: "round" });
    context.stroke(new Path2D(MARKS[mark]));
  }
  return picture.transferToImageBitmap();
}

function writeTitles(context, titles, family, colour) {
  const write = (text, x, y, font, shade, room) => {
    Object.assign(context, { font: `${font} ${family}`, fillStyle: colour(shade) });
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
