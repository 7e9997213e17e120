// Making a job: drop a file, write a prompt, see it rendered, try a sample, launch.

import { h, update } from "./dom.js";
import { count, detected, field, notice, plural, progressBar, prompt, table, text } from "./parts.js";
import { rowsTable } from "./rows.js";
import { call, get, poll, upload } from "./service.js";

const SAMPLE_ROWS = 10;
const TYPING_PAUSE_MS = 400;

// The endpoint of an OpenAI batch file, or nothing for any other file.
async function batchEndpoint(file) {
  let head = await file.slice(0, 65536).text();
  head = head.replaceAll("\0", "");
  return head.includes('"custom_id"') && head.match(/"url"\s*:\s*"(?:\\?\/v1)?((?:\\?\/\w+)+)"/)?.[1].replaceAll("\\", "").replace(/^/, "/v1");
}

function json(input, name) {
  try {
    return input.value.trim() ? JSON.parse(input.value) : undefined;
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

// A button that is busy while its work runs, and shows what goes wrong.
function action(label, kind, problem, work) {
  async function onclick({ currentTarget: button }) {
    button.disabled = true;
    update(problem);
    await work().catch((error) => update(problem, notice("bad", error.message)));
    button.disabled = false;
  }
  return h("button", { class: kind, onclick }, label);
}

const openJob = (job) => (location.hash = `#/jobs/${job.id}`);

function batchForm(fileId, endpoint) {
  const problem = h("div");
  const skip = h("input", { type: "checkbox" });
  const body = () => ({ input_file_id: fileId, endpoint, completion_window: "24h", skip_invalid_lines: skip.checked });
  return h(
    "div",
    { class: "card form" },
    h("p", {}, "This is an OpenAI batch for ", h("code", {}, endpoint), ". Its lines name their own model and settings."),
    h("label", { class: "check" }, skip, "If some lines are invalid, run the rest"),
    problem,
    h("div", { class: "actions" }, action("Launch", "primary", problem, () => call("POST", "v1/batches", body()).then(openJob))),
  );
}

function estimate({ rows, rows_exact: exact, input_tokens: read, max_output_tokens: most }) {
  const written = most === 0 ? "" : most ? ` and at most ${count(most)} written` : ", with no cap on those written";
  return `${exact ? "" : "About "}${plural(rows, "row")}: about ${count(read)} tokens read${written}.`;
}

function tableForm(fileId, models, signal) {
  const [found, columns, problem, previewed, sampled] = Array.from({ length: 5 }, () => h("div"));
  const model = h("select", {}, models.map(({ id }) => h("option", {}, id)));
  const kinds = { text: "Free text", choices: "One of some choices", schema: "JSON that fits a schema", embed: "A vector" };
  const kind = h("select", {}, Object.entries(kinds).map(([value, label]) => h("option", { value }, label)));
  const [system, template, choices, schema, read] = [2, 4, 4, 5, 1].map((rows) => h("textarea", { rows, spellcheck: "false" }));
  const [maxTokens, temperature, samples] = [{ min: 1, value: 256 }, { min: 0, max: 2, step: 0.1, placeholder: "default" }, { min: 1, value: 1 }].map(
    (limits) => h("input", { type: "number", ...limits }),
  );
  const shownFor = [
    [field("System prompt", system, "Optional. Text that every row shares is computed once if it comes first."), ["text", "choices", "schema"]],
    [field("Choices", choices, "One on each line. Name them in the prompt too: the model does not see this list."), ["choices"]],
    [field("JSON Schema", schema, "Each property becomes a column."), ["schema"]],
    [h("div", { class: "columns" }, field("Max tokens", maxTokens), field("Temperature", temperature), field("Samples", samples)), ["text", "choices", "schema"]],
  ];
  let timer;
  let latest = 0;
  let leaveSample = new AbortController();

  function spec() {
    const base = { input: fileId, model: model.value, prompt: template.value, read: json(read, "Reading options") };
    if (kind.value === "embed") return { ...base, task: "embed" };
    const numbers = Object.entries({ max_tokens: maxTokens, temperature, n: samples }).filter(([, input]) => input.value);
    return {
      ...base,
      system: system.value || undefined,
      params: Object.fromEntries(numbers.map(([name, input]) => [name, input.valueAsNumber])),
      choices: kind.value === "choices" && choices.value.trim() ? choices.value.split("\n").map((label) => label.trim()).filter(Boolean) : undefined,
      schema: kind.value === "schema" ? json(schema, "The schema") : undefined,
    };
  }

  function wholeSpec() {
    const whole = spec();
    if (["choices", "schema"].includes(kind.value) && !whole[kind.value]) throw new Error(`Give the ${kind.value} first.`);
    return whole;
  }

  function insert(name) {
    template.setRangeText(`{{ ${name} }}`, template.selectionStart, template.selectionEnd, "end");
    template.focus();
    preview();
  }

  async function preview() {
    const mine = ++latest;
    try {
      const seen = await call("POST", "v1/jobs/preview", spec());
      if (mine !== latest && columns.hasChildNodes()) return;
      const chip = (name) => h("button", { title: "Add to the prompt", onclick: () => insert(name) }, name);
      update(found, h("small", {}, `Read as: ${detected(seen.detected)}`));
      update(columns, h("div", { class: "chips" }, Object.keys(seen.columns).slice(0, 200).map(chip)));
      if (mine !== latest) return;
      const rows = seen.prompts.map((row) => [row.row, row.error ? text(row.error, "error") : prompt(row.messages)]);
      update(previewed, template.value
        ? [h("p", {}, estimate(seen.estimate)), seen.warnings.map((warning) => notice("warn", warning)), table("rows", ["Row", "Prompt"], rows)]
        : h("p", { class: "muted" }, "Write a prompt, and its first rows appear here."));
    } catch (error) {
      if (mine === latest) update(previewed, notice("bad", error.message));
    }
  }

  function showFields() {
    for (const [element, usedBy] of shownFor) element.hidden = !usedBy.includes(kind.value);
  }

  function oninput() {
    showFields();
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_PAUSE_MS);
  }

  async function sample() {
    // It goes ahead of the owner's other jobs, since someone is waiting for it.
    const { id } = await call("POST", "v1/jobs", { ...wholeSpec(), limit: SAMPLE_ROWS, priority: 1000 });
    leaveSample.abort();
    leaveSample = new AbortController();
    poll(AbortSignal.any([signal, leaveSample.signal]), async (current) => {
      const job = await get(`v1/jobs/${id}`);
      const rows = (await get(`v1/jobs/${id}/rows`)).data.sort((one, other) => one.row - other.row);
      const running = !job.ended_at && notice("warn", job.waiting_reason ?? "Running…");
      const failure = job.status === "failed" && notice("bad", job.errors[0].message);
      if (current()) update(sampled, h("h2", {}, "Sample"), running, failure, rows.length > 0 && rowsTable(rows, job.endpoint));
      return !job.ended_at;
    }, (error) => update(sampled, notice("bad", error.message)));
  }

  showFields();
  preview();
  const readHint = 'Only if the file was misread or refused. For example: {"separator": ";", "header_line": 3}';
  const form = h(
    "div",
    { class: "card form", oninput },
    h("div", { class: "columns" }, field("Model", model), field("Answer", kind)),
    shownFor[0][0],
    field("Prompt", template, "Press a column's name to add it."),
    columns,
    shownFor.slice(1).map(([element]) => element),
    h("details", {}, h("summary", {}, "Reading options"), field("As JSON", read, readHint)),
    problem,
    h(
      "div",
      { class: "actions" },
      action(`Try ${SAMPLE_ROWS} rows`, "", problem, sample),
      action("Launch", "primary", problem, async () => openJob(await call("POST", "v1/jobs", wholeSpec()))),
    ),
  );
  return h("div", { class: "split" }, form, h("div", { "aria-live": "polite" }, sampled, h("h2", {}, "Preview"), found, previewed));
}

export function showNewJob(view, signal) {
  const next = h("div");
  const state = h("span", {}, h("strong", {}, "Drop a file here, or choose one"), h("small", {}, "CSV, TSV, JSONL, JSON, Parquet, xlsx, or an OpenAI batch"));
  let latest;

  async function take(file) {
    if (!file) return;
    latest = file;
    const say = (...note) => file === latest && update(state, h("strong", {}, file.name), note);
    next.replaceChildren();
    try {
      const stored = await upload(file, (share) => say(progressBar({ total: 1, completed: share, failed: 0 })));
      const [endpoint, models] = await Promise.all([batchEndpoint(file), get("v1/models")]);
      say(h("small", {}, `${plural(stored.bytes, "byte")}. Drop or choose another to replace it.`));
      if (file === latest) next.replaceChildren(endpoint ? batchForm(stored.id, endpoint) : tableForm(stored.id, models.data, signal));
    } catch (error) {
      say(h("small", {}, "Not uploaded."));
      next.replaceChildren(notice("bad", error.message));
    }
  }

  const input = h("input", { type: "file", onchange: () => take(input.files[0]) });
  const zone = h("label", { class: "drop", ondrop: (event) => take(event.dataTransfer.files[0]) }, input, state);
  get("v1/models").catch(() => {}); // Finds out now, and not after an upload, whether the session is live.
  view.append(h("div", { class: "title" }, h("h1", {}, "New job")), zone, next);
}
