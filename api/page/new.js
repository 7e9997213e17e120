// Making a job: drop a file, write a prompt, see it rendered, try a sample, launch.

import { h, update } from "./dom.js";
import {
  count,
  detected,
  duration,
  field,
  notice,
  plural,
  progressBar,
  prompt,
  showError,
  small,
  table,
  text,
} from "./parts.js";
import { rowsTable } from "./rows.js";
import { call, get, poll, upload } from "./service.js";

const SAMPLE_ROWS = 10;
const TYPING_PAUSE_MS = 400;
const KINDS = {
  text: "Free text",
  choices: "One of some choices",
  schema: "JSON that fits a schema",
  embed: "A vector",
  classify: "A classifier's label",
  rerank: "A score against a query",
  transcribe: "The words in a sound",
};
const WRITTEN = ["text", "choices", "schema"];
const HINTS = {
  system: "Optional. Text that every row shares is computed once if it comes first.",
  choices: "One on each line. Name them in the prompt too: the model does not see this list.",
  query: "The prompt is the document that is scored. Both may use {{ column }}.",
  audio: "The name of a column. A prompt is optional, and hints at names and spellings.",
  images: "Optional. Names of columns, one on each line. The model sees them ahead of the prompt.",
  read: 'Only if the file was misread or refused. For example: {"separator": ";", "header_line": 3}',
};

const textArea = (rows) => h("textarea", { rows, spellcheck: "false" });
const numberInput = (limits) => h("input", { type: "number", ...limits });
const linesOf = (input) =>
  input.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
const option = ([value, label]) => h("option", { value }, label);

// The endpoint of an OpenAI batch file, or nothing for any other file.
async function batchEndpoint(file) {
  const start = await file.slice(0, 65536).text();
  const head = start.replaceAll("\0", "").replaceAll("\\/", "/");
  const url = head.match(/"url"\s*:\s*"(?:\/v1)?((?:\/\w+)+)"/);
  return head.includes('"custom_id"') && url && `/v1${url[1]}`;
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
    await work().catch(showError(problem));
    button.disabled = false;
  }
  return h("button", { class: kind, onclick }, label);
}

const openJob = (job) => location.assign(`#/jobs/${job.id}`);

function batchForm(fileId, endpoint) {
  const problem = h("div");
  const skip = h("input", { type: "checkbox" });
  const body = () => ({ input_file_id: fileId, endpoint, completion_window: "24h", skip_invalid_lines: skip.checked });
  const launch = () => call("POST", "v1/batches", body()).then(openJob);
  return h("div", { class: "card form" }, [
    h(
      "p",
      {},
      "This is an OpenAI batch for ",
      h("code", {}, endpoint),
      ". Its lines name their own model and settings.",
    ),
    h("label", { class: "check" }, skip, "If some lines are invalid, run the rest"),
    problem,
    h("div", { class: "actions" }, action("Launch", "primary", problem, launch)),
  ]);
}

function estimate({ rows, rows_exact: exact, input_tokens: read, max_output_tokens: most }) {
  const start = `${exact ? "" : "About "}${plural(rows, "row")}: about ${count(read)} tokens read`;
  if (most === null) return `${start}, with no cap on those written.`;
  return most ? `${start} and at most ${count(most)} written.` : `${start}.`;
}

function timeOf({ seconds, time_note: timeNote, tokens_note: tokensNote }) {
  return [seconds !== null && `About ${duration(seconds)}.`, timeNote, tokensNote].filter(Boolean).join(" ");
}

function previewOf(seen) {
  const warnings = seen.warnings.map((warning) => notice("warn", warning));
  const rows = seen.prompts.map((row) => [row.row, row.error ? text(row.error, "error") : prompt(row.messages)]);
  const summary = h("p", {}, `${estimate(seen.estimate)} ${timeOf(seen.estimate)}`);
  return [summary, warnings, table("rows", ["Row", "Prompt"], rows)];
}

async function showSample(id, parent, current) {
  const job = await get(`v1/jobs/${id}`);
  const { data: rows } = await get(`v1/jobs/${id}/rows`);
  rows.sort((one, other) => one.row - other.row);
  const running = !job.ended_at && notice("warn", job.waiting_reason ?? "Running…");
  const failure = job.status === "failed" && notice("bad", job.errors[0].message);
  const answers = rows.length > 0 && rowsTable(rows, job.endpoint);
  if (current()) update(parent, h("h2", {}, "Sample"), running, failure, answers);
  return !job.ended_at;
}

function tableForm(fileId, models, signal) {
  const [found, columns, problem, previewed, sampled] = Array.from({ length: 5 }, () => h("div"));
  const names = models.map(({ id }) => [id, id]);
  const model = h("select", {}, names.map(option));
  const kind = h("select", {}, Object.entries(KINDS).map(option));
  const [system, template, choices, schema, read, query, audio, images] = [2, 4, 4, 5, 1, 2, 1, 1].map(textArea);
  const maxTokens = numberInput({ min: 1, value: 256 });
  const temperature = numberInput({ min: 0, max: 2, step: 0.1, placeholder: "default" });
  const samples = numberInput({ min: 1, value: 1 });
  const systemField = field("System prompt", system, HINTS.system);
  const choicesField = field("Choices", choices, HINTS.choices);
  const schemaField = field("JSON Schema", schema, "Each property becomes a column.");
  const queryField = field("Query", query, HINTS.query);
  const audioField = field("Sounds", audio, HINTS.audio);
  const imagesField = field("Images", images, HINTS.images);
  const numberFields = [field("Max tokens", maxTokens), field("Temperature", temperature), field("Samples", samples)];
  const sampling = h("div", { class: "columns" }, numberFields);
  let timer;
  let latest = 0;
  let leaveSample = new AbortController();

  function spec() {
    const base = { input: fileId, model: model.value, prompt: template.value, read: json(read, "Reading options") };
    if (kind.value === "rerank") return { ...base, task: "rerank", query: query.value };
    if (kind.value === "transcribe") return { ...base, task: "transcribe", audio: audio.value.trim() };
    if (!WRITTEN.includes(kind.value)) return { ...base, task: kind.value };
    const inputs = { max_tokens: maxTokens, temperature, n: samples };
    const numbers = Object.entries(inputs).filter(([, input]) => input.value);
    const [labels, pictures] = [choices, images].map(linesOf);
    return {
      ...base,
      system: system.value || undefined,
      images: pictures.length ? pictures : undefined,
      params: Object.fromEntries(numbers.map(([name, input]) => [name, input.valueAsNumber])),
      choices: kind.value === "choices" && labels.length ? labels : undefined,
      schema: kind.value === "schema" ? json(schema, "The schema") : undefined,
    };
  }

  function wholeSpec() {
    const whole = spec();
    const constrained = ["choices", "schema"].includes(kind.value);
    if (constrained && !whole[kind.value]) throw new Error(`Give the ${kind.value} first.`);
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
      update(found, small(`Read as: ${detected(seen.detected)}`));
      update(columns, h("div", { class: "chips" }, Object.keys(seen.columns).slice(0, 200).map(chip)));
      if (mine !== latest) return;
      const waiting = h("p", { class: "muted" }, "Write a prompt, and its first rows appear here.");
      update(previewed, template.value || spec().audio ? previewOf(seen) : waiting);
    } catch (error) {
      if (mine === latest) update(previewed, notice("bad", error.message));
    }
  }

  function showFields() {
    for (const part of [systemField, imagesField, sampling]) part.hidden = !WRITTEN.includes(kind.value);
    queryField.hidden = kind.value !== "rerank";
    audioField.hidden = kind.value !== "transcribe";
    choicesField.hidden = kind.value !== "choices";
    schemaField.hidden = kind.value !== "schema";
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
    const left = AbortSignal.any([signal, leaveSample.signal]);
    poll(left, (current) => showSample(id, sampled, current), showError(sampled));
  }

  showFields();
  preview();
  const trySample = action(`Try ${SAMPLE_ROWS} rows`, "", problem, sample);
  const launch = action("Launch", "primary", problem, async () => openJob(await call("POST", "v1/jobs", wholeSpec())));
  const form = h("div", { class: "card form", oninput }, [
    h("div", { class: "columns" }, field("Model", model), field("Answer", kind)),
    [systemField, queryField, audioField],
    field("Prompt", template, "Press a column's name to add it."),
    [columns, imagesField, choicesField, schemaField, sampling],
    h("details", {}, h("summary", {}, "Reading options"), field("As JSON", read, HINTS.read)),
    problem,
    h("div", { class: "actions" }, trySample, launch),
  ]);
  const beside = h("div", { "aria-live": "polite" }, sampled, h("h2", {}, "Preview"), found, previewed);
  return h("div", { class: "split" }, form, beside);
}

export function showNewJob(view, signal) {
  const next = h("div");
  const formats = small("CSV, TSV, JSONL, JSON, Parquet, Arrow, xlsx, a zip of them, or an OpenAI batch");
  const state = h("span", {}, h("strong", {}, "Drop a file here, or choose one"), formats);
  let latest;

  async function take(file) {
    if (!file) return;
    latest = file;
    const say = (...note) => file === latest && update(state, h("strong", {}, file.name), note);
    next.replaceChildren();
    try {
      const stored = await upload(file, (share) => say(progressBar({ total: 1, completed: share, failed: 0 })));
      const [endpoint, models] = await Promise.all([batchEndpoint(file), get("v1/models")]);
      say(small(`${plural(stored.bytes, "byte")}. Drop or choose another to replace it.`));
      if (file !== latest) return;
      next.replaceChildren(endpoint ? batchForm(stored.id, endpoint) : tableForm(stored.id, models.data, signal));
    } catch (error) {
      say(small("Not uploaded."));
      next.replaceChildren(notice("bad", error.message));
    }
  }

  const input = h("input", { type: "file", onchange: () => take(input.files[0]) });
  const zone = h("label", { class: "drop", ondrop: (event) => take(event.dataTransfer.files[0]) }, input, state);
  get("v1/models").catch(() => {}); // Finds out now, and not after an upload, whether the session is live.
  view.append(h("div", { class: "title" }, h("h1", {}, "New job")), zone, next);
}
