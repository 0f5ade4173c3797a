// Numbers as text. A null is "unknown", never 0, and whatever is not exact starts with "≈".
// app/tensorhop_app/units.py writes the same text, and one table tests both.

export const UNKNOWN = "unknown";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const twoDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 2 });
const known = (format) => (value) => (value == null ? UNKNOWN : format(value));

export const number = known((value) => (Math.abs(value) >= 100 ? whole : threeDigits).format(value));

export const count = known((value) => (value < 1 ? twoDigits : whole).format(value));

export const duration = known((ns) => {
  const size = Math.abs(ns);
  if (size >= 999.5e6) return `${number(ns / 1e9)} s`;
  if (size >= 999.5e3) return `${number(ns / 1e6)} ms`;
  return size >= 999.5 || size === 0 ? `${number(ns / 1e3)} µs` : `${number(ns)} ns`;
});

export const bytes = known((value) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log2(Math.abs(value)) / 10)));
  return `${number(value / 1024 ** power)} ${units[power]}`;
});

/** Never rounds a rare case away to 0% or 100%. */
export const percent = known((share) => {
  if (share > 0.99 && share < 1) return `${Number((100 - Number(((1 - share) * 100).toPrecision(1))).toFixed(8))}%`;
  return `${count(share * 100)}%`;
});

export const rate = known((value) => `${(value < 10 ? twoDigits : whole).format(value)}/s`);

export const seconds = known((value) => {
  if (value >= 2 * 86_400) return `${count(value / 86_400)} days`;
  if (value >= 3600) return `${count(value / 3600)} h`;
  return value >= 60 ? `${count(value / 60)} min` : `${count(value)} s`;
});

export const approximately = (text) => (text === UNKNOWN ? text : `≈${text}`);

/** A total from `answer` that is weighted by the sample rate. */
export const total = (text, answer) => (answer.sampled === false ? text : approximately(text));

export const plural = (value, noun, nouns = `${noun}s`) => `${count(value)} ${count(value) === "1" ? noun : nouns}`;

export const shape = known((dims) => `[${dims.join(",")}]`);

export const tensorType = (tensor) => `${tensor.dtype ?? "?"}${tensor.shape ? shape(tensor.shape) : "[?]"}`;

export const isGpu = (name) => name?.startsWith("gpu") ?? false;

export const device = known((name) => name.toUpperCase().replace(":", " "));

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export const date = known((when) => day.format(new Date(when)));

export const clock = known((ns) => timeOfDay.format(ns / 1e6));

export const moment = known((ns) =>
  date(ns / 1e6) === date(Date.now()) ? clock(ns) : `${date(ns / 1e6)} ${clock(ns)}`,
);

/** From Unix seconds. */
export const time = known((at) => moment(at * 1e9));

/** Joins the parts that are there. */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export const lines = (...parts) => parts.flat().filter(Boolean).join("\n");
