// Whatever changes what the page should show calls `redraw`. Calls that come together cause one drawing.

let draw = () => {};
let due = false;

export function drawWith(drawing) {
  draw = drawing;
  redraw();
}

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}
