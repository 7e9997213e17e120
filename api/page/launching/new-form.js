// The form of a new job: which fields are on show, where they stand, and the request that they make.

import { h, update } from "../base/dom.js";
import { foldedFields, menu, named, number, sideBySide, tick } from "../base/form.js";
import { fieldsOf, keysOf, namesColumns, optionsForm, otherSettings } from "../options/fields.js";
import { LabelEditor } from "../options/labels.js";
import { requestValue } from "../options/requests.js";

// The menu Answer chooses the task, and for generating, what constrains the answer.
const CONSTRAINTS = ["choices", "schema"];
const GENERATED = ["text", ...CONSTRAINTS];
const ANSWER_LABELS = {
  text: "Free text",
  choices: "One of some choices",
  schema: "JSON that fits a schema",
  embed: "A vector",
  classify: "A classifier's label",
  rerank: "A score against a query",
  transcribe: "The words in a sound",
};
const TEMPLATES = ["system", "query", "audio", "prompt"];
const TICKS = ["instruct", "confidence", "scores"];
const SAMPLING = ["params.max_tokens", "params.temperature"];
const WITH_GOLD = ["calibrate", "gold_only", "trialGold"];
// Ten answers can be read at a glance, but a score needs more.
const TRIAL_ROWS = 10;
const SCORED_TRIAL_ROWS = 200;

const taskOf = (answer) => (GENERATED.includes(answer) ? "generate" : answer);

function checkExamples({ input, answer }) {
  if (!input) throw new Error("Examples: upload their table, or type its id or address.");
  if (!answer) throw new Error("Examples: name their column of right answers.");
}

function ownFields(described) {
  const tasks = described.options.find(({ name }) => name === "task").values;
  const answers = [...GENERATED, ...tasks.filter((task) => task !== "generate")];
  const answerLabels = answers.map((name) => [name, ANSWER_LABELS[name] ?? name]);
  return {
    runAs: menu("Run it as", Object.entries({ table: "A table", batch: "An OpenAI batch" })),
    endpoint: menu("Endpoint", [], "Its lines name their own model and settings."),
    skipInvalid: tick("If some lines are invalid, run the rest"),
    sheet: menu("The workbook's sheet"),
    answer: menu("Answer", answerLabels),
    trialRows: number("Rows in a trial", { min: 1, step: 1 }, "They are drawn at random."),
    trialGold: tick("Try only rows that have gold", "", true),
  };
}

export class NewJobForm {
  #options;
  #batchOptions;
  #columns = h("datalist", { id: "columns" });
  #hasSheets = false;

  constructor(described, { descriptions, ...values }) {
    this.#options = described.options.filter(
      ({ name, retry }) => !["input", "task"].includes(name) && retry !== "only",
    );
    this.#batchOptions = this.#options.filter(({ name }) => described.batch_options.includes(name));
    const filled = { "params.max_tokens": 256, ...values };
    this.form = optionsForm({ ...described, options: this.#options }, ownFields(described), filled);
    this.labels = new LabelEditor(descriptions);
    for (const { key } of this.#options.flatMap(fieldsOf).filter(namesColumns)) {
      this.form.inputs[key].setAttribute("list", this.#columns.id);
    }
    this.arrange();
  }

  // All that was typed, as the constructor takes it.
  values() {
    return { ...this.form.values(), descriptions: this.labels.descriptions() };
  }

  get isTable() {
    return this.form.values().runAs === "table";
  }

  offerColumns(names) {
    const options = names.map((name) => h("option", { value: name }));
    update(this.#columns, options);
  }

  // Takes in what the service detected in a file.
  fit({ endpoints = [], sheets = [] }) {
    this.form.offer("endpoint", named(endpoints));
    this.#hasSheets = sheets.length > 1;
    this.form.offer("sheet", [["", "Default"], ...named(sheets)]);
    // The menu takes the place of the field in which a sheet is typed.
    const typed = this.form.values()["read.sheet"];
    if (this.#hasSheets && typed) this.form.set({ sheet: typed, "read.sheet": "" });
  }

  arrange() {
    const { form } = this;
    form.showOnly(
      this.isTable ? this.#tableKeys() : ["runAs", "endpoint", "skipInvalid", ...keysOf(this.#batchOptions)],
    );
    form.inputs.trialRows.placeholder = this.#usualTrialRows();
    this.labels.show(form.fields.choices.hidden ? "" : form.values().choices);
  }

  #tableKeys() {
    const { answer, gold } = this.form.values();
    const task = taskOf(answer);
    const isOtherConstraint = (name) => CONSTRAINTS.includes(name) && name !== answer;
    const fits = ({ name, tasks, beside }) =>
      (tasks?.includes(task) ?? true) &&
      !isOtherConstraint(name) &&
      !(beside.length > 0 && beside.every(isOtherConstraint));
    const keys = ["runAs", "answer", "trialRows", "trialGold", ...keysOf(this.#options.filter(fits))];
    const hasGold = keys.includes("gold") && gold.trim();
    // Only a model that generates has sampling settings.
    const isUseful = (key) =>
      (task === "generate" || !key.startsWith("params.")) && (hasGold || !WITH_GOLD.includes(key));
    const withMenu = (key) => (key === "read.sheet" && this.#hasSheets ? "sheet" : key);
    return keys.filter(isUseful).map(withMenu);
  }

  // `columns` go beneath the prompt, and `upload` among the examples.
  laidOut(columns, upload) {
    const { fields } = this.form;
    const of = (keys) => keys.map((key) => fields[key]);
    const keysIn = (group) => keysOf(this.#options.filter(({ name }) => name === group));
    const [examples, agreement, reading] = ["examples", "agreement", "read"].map(keysIn);
    const [source, ...parts] = of(examples);
    const placed = ["name", "model", "gold", "calibrate", TEMPLATES, CONSTRAINTS, TICKS, SAMPLING];
    return [
      sideBySide(fields.name, fields.runAs),
      [fields.endpoint, fields.skipInvalid, fields.sheet],
      sideBySide(fields.model, fields.answer),
      [of(TEMPLATES), columns],
      [fields.choices, this.labels.element, fields.schema],
      h("div", { class: "ticks" }, of(TICKS)),
      sideBySide(of(SAMPLING)),
      [fields.gold, fields.calibrate, this.#columns],
      foldedFields("Examples", upload, source, sideBySide(parts)),
      foldedFields("Let a proxy answer the easy rows", sideBySide(of(agreement))),
      foldedFields("How the input is read", h("div", { class: "columns pairs" }, of(reading))),
      otherSettings(this.form, this.#options, [...placed, examples, agreement, reading]),
      sideBySide(fields.trialRows, fields.trialGold),
    ];
  }

  #request(options) {
    const shown = this.form.shownValues();
    const values = { "read.sheet": shown.sheet, ...shown };
    return Object.fromEntries(options.map((option) => [option.name, requestValue(option, values)]));
  }

  // A preview does without choices or a schema that have yet to be typed, and without what goes beside them.
  previewRequest(input) {
    const request = { ...this.#request(this.#options), input, task: taskOf(this.form.values().answer) };
    request.choices = this.labels.describe(request.choices);
    for (const { name, beside } of this.#options) {
      if (beside.length > 0 && !beside.some((other) => request[other])) delete request[name];
    }
    if (request.examples) checkExamples(request.examples);
    return request;
  }

  tableRequest(input) {
    const request = this.previewRequest(input);
    const { answer } = this.form.values();
    if (CONSTRAINTS.includes(answer) && !request[answer]) throw new Error(`Give the ${answer} first.`);
    return request;
  }

  get triesGold() {
    return !this.form.fields.trialGold.hidden && this.form.values().trialGold;
  }

  #usualTrialRows() {
    return this.triesGold ? SCORED_TRIAL_ROWS : TRIAL_ROWS;
  }

  get trialRows() {
    return Number(this.form.values().trialRows || this.#usualTrialRows());
  }

  // The job on a sample of its rows. It takes the seed even if the job itself has no sample.
  trialRequest(input) {
    const request = this.tableRequest(input);
    const sample = Math.min(request.sample ?? Infinity, this.trialRows);
    const { seed } = this.#request(this.#options);
    return { ...request, sample, seed, gold_only: request.gold_only || this.triesGold };
  }

  batchRequest(input) {
    const { endpoint, skipInvalid } = this.form.values();
    const request = { ...this.#request(this.#batchOptions), input_file_id: input, endpoint };
    return { ...request, skip_invalid_lines: skipInvalid, completion_window: request.completion_window ?? "24h" };
  }
}
