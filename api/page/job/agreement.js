// A job that a proxy helps with: its phases, who answered how many rows, and what that saved.

import { h } from "../base/dom.js";
import { tile, tiles } from "../base/parts.js";
import { count, duration, percent, plural } from "../base/words.js";
import { earlyPhaseOf } from "./standing.js";

const STEPS = { embedding: "Read", learning: "Learn", auditing: "Audit", finishing: "Finish" };
const DOING = {
  planning: "The next round is being planned",
  embedding: "The proxy is reading the rows",
  learning: "The model is answering a round for the proxy to learn from",
  auditing: "The model is answering the audit",
  finishing: "The model is answering the rows that the proxy is unsure of",
};

function steps({ status, agreement }) {
  const names = Object.keys(STEPS);
  const now = agreement.phase?.name;
  // The api does not say which phase comes after planning, but the audit's figures show that it is the last.
  const behind = status === "completed" ? names.length : Math.max(names.indexOf(now), agreement.audit ? 3 : 0);
  const step = (name, at) =>
    h("li", { class: at < behind && "done", "aria-current": name === now && "step" }, STEPS[name]);
  return h("ol", { class: "steps", "aria-label": "Phases" }, names.map(step));
}

function phaseLine({ agreement: { phase } }) {
  const rows = phase?.rows > 0 ? `: ${count(phase.rows_done)} of ${plural(phase.rows, "row")}` : "";
  return phase && h("p", {}, `${DOING[phase.name]}${rows}.`);
}

function saving(seconds) {
  if (seconds === null) return null;
  return tile(
    seconds < 0 ? "Time lost" : "Time saved",
    duration(Math.abs(seconds)),
    "estimated, beside the model alone",
  );
}

export function agreementCard(job) {
  const { agreement } = job;
  if (!agreement) return null;
  const { model_rows: byModel, proxy_rows: byProxy, audit } = agreement;
  const shareOf = (rows) => !earlyPhaseOf(job) && rows > 0 && ` · ${percent(rows / (byModel + byProxy))}`;
  const figures = tiles(
    tile("By the model", count(byModel), [job.model, shareOf(byModel)]),
    tile("By the proxy", count(byProxy), [agreement.proxy, shareOf(byProxy)]),
    audit && tile("Agreement in the audit", percent(audit.agreement), `on ${plural(audit.rows, "row")}`),
    saving(agreement.seconds_saved),
  );
  // A job whose proxy answers no row says why among its warnings.
  const story = !agreement.reason && [steps(job), phaseLine(job), h("p", {}, agreement.message)];
  return [h("h2", {}, "Who answered"), h("div", { class: "card agreement" }, story, figures)];
}
