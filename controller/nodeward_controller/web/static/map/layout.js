// Where each node's cell goes: pools from top to bottom, and in a pool a block of cells for each rack.

import { naturally } from "../core/hostlist.js";

const POOL_TITLE = 26;
const POOL_GAP = 14;
const RACK_TITLE = 17;
const PITCHES = [34, 28, 23, 19, 16, 14, 13, 12, 11, 10, 9, 8];
const TITLED_FROM = 54; // a narrower block has no room for its rack's name

/** The largest cells that keep the map within `height`, or else the smallest. */
export function arrange(nodes, width, height) {
  const pools = grouped(nodes, "pool").map(([name, members]) => ({
    name,
    size: members.length,
    racks: grouped(members, "rack"),
  }));
  const allowed = height + pools.length * (POOL_TITLE + POOL_GAP);
  const pitch = PITCHES.find((each) => blocksAt(each, pools, width).height <= allowed) ?? PITCHES.at(-1);
  const { blocks, ...frame } = blocksAt(pitch, pools, width);
  const cells = blocks.flatMap(({ members, columns, x, y }) =>
    members.map((node, at) => ({ node, x: x + (at % columns) * pitch, y: y + Math.floor(at / columns) * pitch })),
  );
  return { ...frame, cells, width, pitch, size: pitch - Math.max(1, Math.round(pitch / 8)) };
}

export function cellAt({ cells, pitch }, x, y) {
  return cells.find((cell) => x >= cell.x && x < cell.x + pitch && y >= cell.y && y < cell.y + pitch);
}

/** The nearest cell in a direction. Past the end of a row, the next in order. */
export function neighbour({ cells }, from, dx, dy) {
  let [best, least] = [undefined, Infinity];
  for (const cell of cells) {
    const ahead = (cell.x - from.x) * dx + (cell.y - from.y) * dy;
    const aside = Math.abs(dx ? cell.y - from.y : cell.x - from.x);
    const distance = ahead * 10_000 + aside;
    if (ahead > 0 && !(dx && aside) && distance < least) [best, least] = [cell, distance];
  }
  return best ?? cells[cells.indexOf(from) + dx];
}

function grouped(nodes, field) {
  return [...Map.groupBy(nodes, (node) => node[field])].sort(([a], [b]) => naturally(a ?? "", b ?? ""));
}

function blocksAt(pitch, pools, width) {
  const gap = Math.max(5, Math.round(pitch * 0.55));
  const most = Math.max(1, Math.floor(width / pitch));
  const [blocks, titles] = [[], []];
  let y = 0;
  for (const { name, size, racks } of pools) {
    titles.push({ kind: "pool", text: name, size, x: 0, y, width });
    y += POOL_TITLE;
    const usual = Math.min(most, rackColumns(racks));
    // The smallest cells mean that height is short.
    const hasRoom = pitch > PITCHES.at(-1) && usual * pitch >= TITLED_FROM;
    const title = hasRoom && racks.some(([rack]) => rack) ? RACK_TITLE : 0;
    const stride = rackStride(usual * pitch, gap, width);
    let [x, bottom] = [0, y];
    for (const [rack, members] of racks) {
      const columns = rack ? usual : most;
      if (x && x + columns * pitch > width + 0.5) [x, y] = [0, bottom + gap];
      if (title) titles.push({ kind: "rack", text: rack ?? "no rack", x, y, width: columns * pitch });
      blocks.push({ members, columns, x, y: y + title });
      bottom = Math.max(bottom, y + title + Math.ceil(members.length / columns) * pitch);
      x += rack ? stride : width;
    }
    y = bottom + POOL_GAP;
  }
  return { blocks, titles, height: Math.max(0, y - POOL_GAP) };
}

/** From one rack to the next, widened a little if that lets a row reach the right edge. */
function rackStride(block, gap, width) {
  const across = Math.floor((width + gap) / (block + gap));
  return across > 1 ? Math.min((width - block) / (across - 1), block + 3 * gap) : width;
}

/** About twice as wide as high, and the same for every rack of a pool so that they line up. */
function rackColumns(racks) {
  const largest = Math.max(1, ...racks.filter(([rack]) => rack).map(([, members]) => members.length));
  return largest <= 4 ? largest : Math.ceil(largest / Math.round(Math.sqrt(largest / 2)));
}
