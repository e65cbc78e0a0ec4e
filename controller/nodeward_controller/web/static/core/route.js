// Where the user is, with every filter, as the URL's fragment: `#cluster=prod&page=nodes&status=not_ready`.

import { redraw } from "./redraw.js";

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** A link to a place in the present cluster, unless the place names another. */
export function href(place) {
  const entries = Object.entries({ cluster: route().cluster, ...place });
  return `#${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

export const nodeHref = (node) => href({ page: "node", node });

/** Changes some parameters without an entry in the history, as typing in a filter should. */
export function amend(changes) {
  history.replaceState(null, "", href({ ...route(), ...changes }));
  redraw();
}
