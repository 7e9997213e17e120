// JSON that stays as it was written. Parsing would reorder keys that are numbers, and round long numbers.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

export class Verbatim {
  constructor(json) {
    this.json = json;
  }
}

// The JSON of an object with these keys and values, in this order.
export function objectJson(entries) {
  const given = entries.filter(([, value]) => value !== undefined);
  return `{${given.map(([name, value]) => `${JSON.stringify(name)}:${asJson(value)}`).join()}}`;
}

export function asJson(value) {
  if (value instanceof Verbatim) return value.json;
  return value?.constructor === Object ? objectJson(Object.entries(value)) : JSON.stringify(value);
}

// A Map of each key in an object's JSON to its value, as a Verbatim.
export function membersOf(json = "{}") {
  const members = new Map();
  let [depth, name, start] = [0, null, 0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (depth === 1 && name === null && token.startsWith('"')) name = JSON.parse(token);
    else if (depth === 1 && token === ":") start = index + 1;
    else if (depth === 1 && name !== null && (token === "," || token === "}")) {
      members.set(name, new Verbatim(json.slice(start, index).trim()));
      name = null;
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
  }
  return members;
}

export const parsed = (verbatim) => verbatim && JSON.parse(verbatim.json);
