// Finished rows, beside their prompts.

import { h } from "./dom.js";
import { prompt, table, text } from "./parts.js";

function answer(row, endpoint) {
  if (row.error) return text(row.error, "error");
  if (endpoint === "/v1/embeddings") return h("small", {}, "A vector");
  const reasons = [row.finish_reason].flat();
  return [row.output].flat().map((output, index) =>
    h("div", { class: "message" }, text(output ?? ""), reasons[index] === "length" && h("span", { class: "badge waiting" }, "cut off")),
  );
}

export function rowsTable(rows, endpoint) {
  const cells = (row) => [[row.row, row.custom_id != null && h("small", {}, `id ${row.custom_id}`)], prompt(row.prompt), answer(row, endpoint)];
  return table("rows", ["Row", "Prompt", "Answer"], rows.map(cells));
}
