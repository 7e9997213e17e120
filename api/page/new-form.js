// The fields of a new job: which are on show, and the request that they make.

import { h } from "./dom.js";
import { Form, line, lines, menu, moreSettings, number, sideBySide, tick } from "./form.js";
import { Verbatim } from "./service.js";
import {
  cutFields,
  ifAny,
  limitFields,
  listOf,
  numberOf,
  objectOf,
  otherParams,
  settingsFor,
  sharedRequest,
  textOf,
  typedParams,
} from "./settings.js";

const CHOICES_HINT = "Between commas, or one on each line. Name them in the prompt too: the model does not see them.";
const READ_HINT = 'As JSON, if the file was misread or refused. For example: {"separator": ";", "header_line": 3}';

const WRITING = ["system", "maxTokens", "temperature", "samples", "images", "messages"];
// For each kind of answer: its name, its task, and the fields that are its own.
const ANSWERS = {
  text: { label: "Free text", fields: WRITING },
  choices: { label: "One of some choices", fields: [...WRITING, "choices", "confidence", "scores"] },
  schema: { label: "JSON that fits a schema", fields: [...WRITING, "schema"] },
  embed: { label: "A vector", task: "embed", fields: [] },
  classify: { label: "A classifier's label", task: "classify", fields: [] },
  rerank: { label: "A score against a query", task: "rerank", fields: ["query"] },
  transcribe: { label: "The words in a sound", task: "transcribe", fields: ["audio"] },
};
const FOR_BOTH = ["runAs", "name", "window", "priority"];
const FOR_A_BATCH = [...FOR_BOTH, "endpoint", "skipInvalid"];
const FOR_A_TABLE = [
  ...FOR_BOTH,
  ...["model", "answer", "prompt", "params", "limit", "outputColumn", "reuse", "budget", "format", "uri", "read"],
  ...["cutColumn", "cutTokens", "cutCharacters", "chunkColumn", "chunkTokens", "overlap"],
];

const FIELDS = {
  runAs: menu("Run it as", Object.entries({ table: "A table", batch: "An OpenAI batch" })),
  endpoint: menu("Endpoint", [], "Its lines name their own model and settings."),
  skipInvalid: tick("If some lines are invalid, run the rest"),
  answer: menu(
    "Answer",
    Object.entries(ANSWERS).map(([name, { label }]) => [name, label]),
  ),
  audio: line("Sounds", "The name of a column. A prompt is optional, and hints at names and spellings."),
  choices: lines("Choices", 2, CHOICES_HINT),
  confidence: tick("Add each answer's confidence"),
  scores: tick("Add every label's score"),
  schema: lines("JSON Schema", 5, "Each property becomes a column."),
  samples: number("Samples", { min: 1, placeholder: "1" }, "Answers for each row."),
  images: lines("Images", 1, "Names of columns. The model sees them ahead of the prompt."),
  messages: line("Messages", "A column of chat messages, in place of the prompt."),
  chunkColumn: line("Split the column"),
  chunkTokens: number("Tokens a piece", { min: 1 }),
  overlap: number("Overlap", { min: 0, placeholder: "0" }),
  limit: number("Only the first rows", { min: 1, placeholder: "all" }),
  outputColumn: line("Answer's column", "A name in place of output."),
  read: lines("Reading options", 1, READ_HINT),
};

export const newForm = (models, values) =>
  new Form({ ...settingsFor(models), ...FIELDS }, { maxTokens: 256, ...values });

export function showFields(form) {
  const { runAs, answer } = form.values();
  form.showOnly(runAs === "batch" ? FOR_A_BATCH : [...FOR_A_TABLE, ...ANSWERS[answer].fields]);
}

// `columns` and `labels` go beneath the prompt and the choices.
export function laidOut({ fields }, columns, labels) {
  const more = moreSettings(
    [fields.images, fields.messages, fields.samples, fields.params],
    cutFields(fields),
    sideBySide(fields.chunkColumn, fields.chunkTokens, fields.overlap),
    sideBySide(fields.limit, fields.outputColumn),
    limitFields(fields),
    fields.read,
  );
  return [
    sideBySide(fields.name, fields.runAs),
    [fields.endpoint, fields.skipInvalid],
    sideBySide(fields.model, fields.answer),
    [fields.system, fields.query, fields.audio, fields.prompt, columns],
    [fields.choices, labels, fields.schema],
    h("div", { class: "ticks" }, fields.confidence, fields.scores),
    sideBySide(fields.maxTokens, fields.temperature),
    more,
  ];
}

// What the JSON names comes last, and wins.
function paramsOf(values) {
  const objects = [JSON.stringify(typedParams(values)), otherParams(values) ? values.params : "{}"];
  const members = objects.map((json) => json.trim().slice(1, -1).trim());
  return new Verbatim(`{${members.filter(Boolean).join()}}`);
}

export function tableRequest(input, values) {
  const choices = listOf(values.choices, "Choices");
  const lengths = { max_tokens: numberOf(values.chunkTokens), overlap: numberOf(values.overlap) };
  return {
    ...sharedRequest(values),
    input,
    task: ANSWERS[values.answer].task,
    system: values.system || undefined,
    prompt: values.prompt || undefined,
    query: values.query || undefined,
    messages: textOf(values.messages),
    audio: textOf(values.audio),
    images: listOf(values.images, "Images"),
    params: paramsOf(values),
    choices,
    confidence: choices && values.confidence,
    scores: choices && values.scores,
    schema: objectOf(values.schema, "JSON Schema") && new Verbatim(values.schema),
    chunk: ifAny({ column: textOf(values.chunkColumn), ...lengths }),
    limit: numberOf(values.limit),
    output_column: textOf(values.outputColumn),
    read: objectOf(values.read, "Reading options"),
  };
}

// A preview does without the choices or the schema, and a job cannot.
export function wholeTableRequest(input, values) {
  const request = tableRequest(input, values);
  const { answer } = values;
  if (["choices", "schema"].includes(answer) && !request[answer]) throw new Error(`Give the ${answer} first.`);
  return request;
}

export function batchRequest(input, values) {
  const { name, priority, completion_window: window = "24h" } = sharedRequest(values);
  const own = { endpoint: values.endpoint, skip_invalid_lines: values.skipInvalid };
  return { input_file_id: input, ...own, name, priority, completion_window: window };
}
