// Slurm's notation for many hosts, such as `gpu[01-64,70]`.

import { count } from "./format.js";

const LONGEST = 48;
const TERM = /(?:\[[^\]]*\]|[^,\s])+/g;
const GROUP = /\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]/;
const NUMBERED = /^(.*\D|)(\d{1,15})(\D*)$/;

export const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** Commands put a hostlist in quotes, and people paste it with them. */
export const unquoted = (text = "") => text.trim().replace(/^['"`]|['"`]$/g, "");

/**
 * A test of names against a search. One plain word matches any name that contains it. Anything more is a hostlist,
 * and matches whole names, so that `gpu1,gpu2` never takes in gpu10.
 */
export function matcher(search) {
  const terms = search.toLowerCase().match(TERM) ?? [""];
  if (terms.length === 1 && !GROUP.test(terms[0])) return (name) => name.toLowerCase().includes(terms[0]);
  const names = new Set(terms);
  const patterns = terms.filter((term) => GROUP.test(term)).map((term) => term.split(GROUP).map(parsePiece));
  return (name) => names.has(name.toLowerCase()) || patterns.some((pieces) => fits(name.toLowerCase(), pieces));
}

export function compress(names) {
  const split = names.map((name) => NUMBERED.exec(name)?.slice(1) ?? [name, "", ""]);
  const families = Map.groupBy(split, ([prefix, digits, suffix]) => `${prefix}${digits && "#"}${suffix}`);
  const patterns = [...families.values()].map((family) => {
    const [prefix, digits, suffix] = family[0];
    return prefix + (family.length === 1 ? digits : `[${spans(family.map((each) => each[1]))}]`) + suffix;
  });
  return patterns.sort().join(",");
}

/** For a title or a cell: the hostlist, or only the number of nodes if that would be long. */
export function briefly(names) {
  const hostlist = compress(names);
  return hostlist.length > LONGEST && names.length > 1 ? count(names.length, "node") : hostlist;
}

/** Splitting by GROUP leaves text at the even places, and the insides of brackets at the odd ones. */
const parsePiece = (piece, index) => (index % 2 ? piece.split(",").map((span) => span.split("-")) : piece);

const spelled = (value, like) => String(value).padStart(like.length, "0");

function fits(name, [text, group, ...rest]) {
  if (!group || !name.startsWith(text)) return name === text && !group;
  const tail = name.slice(text.length);
  const within = (digits) =>
    group.some(([first, last = first]) => +first <= +digits && +digits <= +last && spelled(+digits, first) === digits);
  for (let length = /^\d*/.exec(tail)[0].length; length > 0; length--) {
    if (within(tail.slice(0, length)) && fits(tail.slice(length), rest)) return true;
  }
  return false;
}

function spans(numbers) {
  const found = [];
  for (const digits of numbers.toSorted((a, b) => a.length - b.length || a - b)) {
    const span = found.at(-1);
    if (span && spelled(+span.last + 1, span.first) === digits) span.last = digits;
    else found.push({ first: digits, last: digits });
  }
  return found.map(({ first, last }) => (first === last ? first : `${first}-${last}`)).join(",");
}
