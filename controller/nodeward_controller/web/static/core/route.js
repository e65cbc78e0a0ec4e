// Where the user is, with every filter, as the URL's fragment: `#cluster=prod&page=nodes&status=not_ready`.

import { redraw } from "./redraw.js";

export const placeOf = (fragment) => Object.fromEntries(new URLSearchParams(fragment.slice(1)));

export const route = () => placeOf(location.hash);

/** A link to a place in the present cluster, unless the place names another. */
export function href(place) {
  const entries = Object.entries({ cluster: route().cluster, ...place });
  return `#${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

export const nodeHref = (node) => href({ page: "node", node });

/** Changes some parameters without an entry in the history, as typing in a filter should. */
export function amend(changes) {
  history.replaceState(history.state, "", href({ ...route(), ...changes }));
  redraw();
}
