// What a check saw.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { icon } from "./widgets.js";

export function finding({ status, message, count: times, gpu_index: gpu, gpu_serial: serial, pci }) {
  const notes = [
    gpu !== null && `GPU ${gpu}`,
    pci,
    serial && `serial ${serial}`,
    times > 1 && `${number(times)} times`,
  ];
  return h(
    ".finding",
    icon(status, status),
    h(".grow", h("p", message), h("p.muted.small", notes.filter(Boolean).join(" · "))),
  );
}
