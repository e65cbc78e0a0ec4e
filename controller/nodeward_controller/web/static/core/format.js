// Numbers and times as people read them.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export const number = (value, digits = 0) => value.toLocaleString("en-US", { maximumFractionDigits: digits });

/** Rounded as Python rounds, so that a figure reads the same here and in the CLI. */
export function fixed(value, digits) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  return new Intl.NumberFormat("en-US", options).format(value.toFixed(100)); // as text, every binary digit counts
}

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Rounded down, so that only a perfect record reads 100%. */
export const percent = (share, format = number) => `${format(Math.floor(share * 10_000 + 1e-6) / 100, 2)}%`;

/** In its two largest units, such as `3h 20m`. */
export function duration(seconds) {
  const whole = Math.max(0, seconds % 2 === 0.5 ? Math.floor(seconds) : Math.round(seconds)); // a half goes to even
  const index = UNITS.findIndex(([, size]) => whole >= size);
  if (index < 0) return "0s";
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(index);
  const rest = Math.floor((whole % size) / nextSize);
  return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}

export const ago = (time) => `${duration((Date.now() - new Date(time)) / 1000).split(" ")[0]} ago`;

const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (time) => format.format(new Date(time));
};

export const clockTime = formatter({ hour: "2-digit", minute: "2-digit" });
export const day = formatter({ month: "short", day: "numeric" });
export const fullTime = formatter({ dateStyle: "medium", timeStyle: "long" });

export const words = (name) => name.replaceAll("_", " ");

/** A first word such as gpu07 is a name, and keeps its case. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*(?:[ ,:;]|$))/, (letter) => letter.toUpperCase());
