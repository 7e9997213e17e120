// The form of a new job: which fields are on show, where they stand, and the request that they make.

import { h } from "../base/dom.js";
import { foldedFields, menu, sideBySide, tick } from "../base/form.js";
import { keysOf, optionsForm, otherSettings, requestValue } from "../options/options.js";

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
const EXAMPLES = ["examples.input", "examples.answer", "examples.limit"];
const SAMPLING = ["params.max_tokens", "params.temperature"];

const taskOf = (answer) => (GENERATED.includes(answer) ? "generate" : answer);

function checkExamples({ input, answer }) {
  if (!input) throw new Error("Examples: upload their table, or type its id or address.");
  if (!answer) throw new Error("Examples: name their column of right answers.");
}

export class NewJobForm {
  #options;
  #batchOptions;

  constructor(described, values) {
    const tasks = described.options.find(({ name }) => name === "task").values;
    const answers = [...GENERATED, ...tasks.filter((task) => task !== "generate")];
    const own = {
      runAs: menu("Run it as", Object.entries({ table: "A table", batch: "An OpenAI batch" })),
      endpoint: menu("Endpoint", [], "Its lines name their own model and settings."),
      skipInvalid: tick("If some lines are invalid, run the rest"),
      answer: menu(
        "Answer",
        answers.map((name) => [name, ANSWER_LABELS[name] ?? name]),
      ),
    };
    this.#options = described.options.filter(
      ({ name, retry }) => !["input", "task"].includes(name) && retry !== "only",
    );
    this.#batchOptions = this.#options.filter(({ name }) => described.batch_options.includes(name));
    this.form = optionsForm({ ...described, options: this.#options }, own, { "params.max_tokens": 256, ...values });
    this.showFields();
  }

  showFields() {
    const { runAs, answer } = this.form.values();
    if (runAs === "batch") {
      this.form.showOnly(["runAs", "endpoint", "skipInvalid", ...keysOf(this.#batchOptions)]);
      return;
    }
    const task = taskOf(answer);
    const isOtherConstraint = (name) => CONSTRAINTS.includes(name) && name !== answer;
    const fits = ({ name, tasks, beside }) =>
      (tasks?.includes(task) ?? true) &&
      !isOtherConstraint(name) &&
      !(beside.length > 0 && beside.every(isOtherConstraint));
    const keys = keysOf(this.#options.filter(fits));
    // Only a model that generates has sampling settings.
    this.form.showOnly(["runAs", "answer", ...keys.filter((key) => task === "generate" || !key.startsWith("params."))]);
  }

  // `columns` and `labels` go beneath the prompt and the choices, and `upload` among the examples.
  laidOut(columns, labels, upload) {
    const { fields } = this.form;
    const of = (keys) => keys.map((key) => fields[key]);
    const [source, ...parts] = of(EXAMPLES);
    const examples = foldedFields("Examples", upload, source, sideBySide(parts));
    examples.className = "examples";
    return [
      sideBySide(fields.name, fields.runAs),
      [fields.endpoint, fields.skipInvalid],
      sideBySide(fields.model, fields.answer),
      [of(TEMPLATES), columns],
      [fields.choices, labels, fields.schema],
      h("div", { class: "ticks" }, of(TICKS)),
      sideBySide(of(SAMPLING)),
      examples,
      otherSettings(this.form, this.#options, ["name", "model", TEMPLATES, CONSTRAINTS, TICKS, SAMPLING, EXAMPLES]),
    ];
  }

  #request(options) {
    const values = this.form.shownValues();
    return Object.fromEntries(options.map((option) => [option.name, requestValue(option, values)]));
  }

  // A preview does without choices or a schema that have yet to be typed, and without what goes beside them.
  previewRequest(input) {
    const request = { ...this.#request(this.#options), input, task: taskOf(this.form.values().answer) };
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

  // A trial is a sample, so it takes the seed even if the job itself has no sample.
  seed() {
    return this.#request(this.#options).seed;
  }

  batchRequest(input) {
    const { endpoint, skipInvalid } = this.form.values();
    const request = { ...this.#request(this.#batchOptions), input_file_id: input, endpoint };
    return { ...request, skip_invalid_lines: skipInvalid, completion_window: request.completion_window ?? "24h" };
  }
}
