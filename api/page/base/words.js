// Numbers, times and codes, in words.

const OUTCOMES = {
  whole: "Whole",
  flawed: "Not whole",
  any: "Failed",
  cut_off: "Cut off",
  invalid_choice: "Not one of the choices",
  invalid_json: "Does not fit the schema",
  repetition: "Repeated itself",
  odd_reply: "Unreadable reply",
  batch_cancelled: "Not run: cancelled",
  batch_expired: "Not run: out of time",
  budget_exceeded: "Not run: over budget",
};

export const outcomeName = (code) => OUTCOMES[code] ?? code;
export const neverRan = (code) => outcomeName(code)?.startsWith("Not run");

export function count(value) {
  if (value < 1) return value.toLocaleString("en", { maximumSignificantDigits: 2 });
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

// A share below 1 is never rounded up to 100%.
export const percent = (share) => `${count(share < 1 ? Math.min(share * 100, 99.9) : 100)}%`;
export const span = ([low, high]) => `${percent(low)} to ${percent(high)}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${count(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

const SIZES = ["byte", "kilobyte", "megabyte", "gigabyte", "terabyte"];

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), SIZES.length - 1);
  const unit = { style: "unit", unit: SIZES[power], unitDisplay: power ? "short" : "long" };
  return (bytes / 1000 ** power).toLocaleString("en", { ...unit, maximumFractionDigits: 1 });
}

// These say which rows were taken, or which job's columns, and not how a file was read.
const NOT_OF_THE_FILE = /^(quotes|job|(sampled|gold)_from|(row|error|finish_reason)_column)$/;

export function detected(found) {
  const parts = Object.entries(found).filter(([name, value]) => value && !NOT_OF_THE_FILE.test(name));
  const shown = ([name, value]) =>
    `${name.replaceAll("_", " ")} ${name === "separator" ? JSON.stringify(value) : [value].flat().join(", ")}`;
  return parts.map(shown).join(" · ");
}
