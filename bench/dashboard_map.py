"""The fleet map's frame time at 10,000 nodes, beside a map of one element per node in the same page.

    PYTHONPATH=. python bench/dashboard_map.py [--nodes 10000] [--frames 30]

It runs the dashboard's own modules in real Chromium, on made-up nodes. A frame's time is the CPU time of the page's
main thread, for script, layout and painting, which other load on the machine moves far less than the wall clock.
It exits 1 if any kind of frame is slower than the baseline's.
"""

import argparse
import asyncio
import contextlib
import sys

from aiohttp import web

from nodeward_controller.web import dashboard
from tests.rigs.browser import Tab, chromium
from tests.rigs.processes import free_port

SET_UP = """async (size) => {
  const { FleetMap } = await import("./static/map/fleet-map.js");
  const { lookOf, stateOf } = await import("./static/parts/looks.js");
  const fleet = (turn) => Array.from({ length: size }, (_, at) => ({
    name: `gpu${at}`, pool: `pool${Math.floor((4 * at) / size)}`, rack: `r${at >> 5}`, health: "ok", agent: "reporting",
    status: ["not_ready", "cordoned"][(at * 7919 + turn) % 100] ?? "running", muted: false,
  }));
  const fleets = [fleet(0), fleet(50)];
  const filter = (turn) => ({ key: `${turn}`, test: (node) => node.name.includes(turn % 10) });
  const stage = document.body.appendChild(document.createElement("div"));
  document.getElementById("app").hidden = true;

  function canvas() {
    const map = new FleetMap();
    stage.replaceChildren(map.element);
    return {
      draw: (nodes, filter) => map.show(nodes, { height: 280, filter }),
      move: () => map.element.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" })),
    };
  }

  // The obvious alternative, written with care: its elements are made once, and only what differs is touched.
  function elements() {
    const grid = document.createElement("div");
    grid.style = "display: grid; grid-template-columns: repeat(auto-fill, 7px); gap: 1px; font: 7px/7px sans-serif";
    const cells = fleets[0].map(() => grid.appendChild(document.createElement("div")));
    for (const cell of cells) cell.style = "height: 7px; border-radius: 2px; background: var(--fill)";
    stage.replaceChildren(grid);
    return {
      draw: (nodes, filter) => nodes.forEach((node, at) => {
        const [cell, { tone }] = [cells[at], lookOf(stateOf(node))];
        if (cell.className !== tone) [cell.className, cell.textContent] = [tone, tone === "good" ? "" : "x"];
        const fill = !filter || filter.test(node) ? "var(--fill)" : "var(--line)";
        if (cell.fill !== fill) cell.style.background = cell.fill = fill;
      }),
      move: (turn) => {
        cells[turn].style.outline = "";
        cells[turn + 1].style.outline = "2px solid";
      },
    };
  }

  let map;
  const changes = {
    nodes: (turn) => map.draw(fleets[turn % 2]),
    search: (turn) => map.draw(fleets[0], filter(turn)),
    cursor: (turn) => map.move(turn),
  };
  window.use = (kind) => void (map = { canvas, elements }[kind]());
  window.play = async (change, frames) => {
    for (let turn = 0; turn < frames; turn++) {
      changes[change](turn);
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    }
  };
}"""
CHANGES = {"nodes": "4% of nodes change", "search": "the search changes", "cursor": "the cursor moves"}
KINDS = ("canvas", "elements")

Times = dict[tuple[str, str], float]


def measure(url: str, nodes: int, frames: int) -> Times:
    with chromium() as browser, contextlib.closing(Tab(browser, url)) as tab:
        print(f"Chromium {browser.version}, {nodes:,} nodes; milliseconds a frame, the mean of {frames}")
        tab.go("")
        tab.page.evaluate(SET_UP, nodes)
        devtools = tab.page.context.new_cdp_session(tab.page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy_seconds() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        times = {}
        for kind in KINDS:
            tab.page.evaluate(f"use('{kind}')")
            for change in CHANGES:
                tab.page.evaluate(f"play('{change}', 2)")
                before = busy_seconds()
                tab.page.evaluate(f"play('{change}', {frames})")
                times[kind, change] = (busy_seconds() - before) * 1000 / frames
        return times


async def serve_and_measure(nodes: int, frames: int) -> Times:
    app, port = web.Application(), free_port()
    dashboard.add_routes(app)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        return await asyncio.to_thread(measure, f"http://127.0.0.1:{port}", nodes, frames)
    finally:
        await runner.cleanup()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--frames", type=int, default=30)
    arguments = parser.parse_args()
    times = asyncio.run(serve_and_measure(arguments.nodes, arguments.frames))
    print(f"{'':20}{'the map':>10}{'elements':>10}{'ratio':>8}")
    for change, label in CHANGES.items():
        ours, baseline = (times[kind, change] for kind in KINDS)
        print(f"{label:20}{ours:10.1f}{baseline:10.1f}{ours / baseline:8.2f}")
    return int(any(times["canvas", change] > times["elements", change] for change in CHANGES))


if __name__ == "__main__":
    sys.exit(main())
