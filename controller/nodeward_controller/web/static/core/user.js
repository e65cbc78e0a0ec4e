// Whose token it is, and what its role allows.

import { read } from "./live.js";

const ROLES = ["viewer", "operator", "admin"];

export const me = () => read("whoami", { every: 300 }).data;

/** Only decides which buttons show. The controller checks every request itself. */
export const may = (role) => ROLES.indexOf(me()?.role) >= ROLES.indexOf(role);
