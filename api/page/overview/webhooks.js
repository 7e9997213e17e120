// Webhook endpoints, and their latest deliveries.

import { action, asking, showError } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { Form, line, tick } from "../base/form.js";
import { learnNames, withNames } from "../base/names.js";
import { ago, badge, buttonRow, empty, heading, notice, small, table, text } from "../base/parts.js";
import { eventually, poll } from "../base/polling.js";
import { call, get } from "../base/service.js";
import { plural } from "../base/words.js";

const PATH = "v1/webhook_endpoints";
const TONES = { delivered: "completed", pending: "waiting", failed: "failed" };
const OWN_FIELDS = {
  name: line("Name"),
  url: line("Address", "Headrace posts each event here. Your operator decides which hosts are allowed.", "url"),
};

function secretOf({ name, signing_secret: secret }) {
  return notice("good", `Copy the signing secret of ${name} now, since it is shown only once: `, h("code", {}, secret));
}

function deliveryRow(delivery, endpoints) {
  const to = endpoints.find(({ id }) => id === delivery.endpoint_id)?.name;
  const tries = delivery.attempts > 1 && small(plural(delivery.attempts, "attempt"));
  const error = delivery.status !== "delivered" && delivery.last_error && text(delivery.last_error, "error");
  const state = [badge(TONES[delivery.status], delivery.status), tries, error];
  return [[delivery.event_type, small(to)], withNames(delivery.job_id), state, ago(delivery.created_at)];
}

// `onAdded` hears of the new endpoint, with its secret.
function newEndpointForm(events, onAdded) {
  const form = new Form({
    ...OWN_FIELDS,
    ...Object.fromEntries(events.map((event) => [event, tick(event, "", true)])),
  });
  const problem = h("div");

  async function add() {
    const values = form.values();
    const [url, wanted] = [values.url.trim(), events.filter((event) => values[event])];
    if (!URL.canParse(url)) throw new Error("Address: give all of it, as in https://example.com/hook.");
    if (wanted.length === 0) throw new Error("Tick at least one event.");
    const name = values.name.trim() || new URL(url).host;
    const added = await call("POST", PATH, { name, url, event_types: wanted });
    form.set({ name: "", url: "" });
    onAdded(added);
  }

  const ticks = h(
    "div",
    { class: "ticks" },
    events.map((event) => form.fields[event]),
  );
  const parts = [
    h("div", { class: "columns pairs" }, form.fields.name, form.fields.url),
    ticks,
    buttonRow(action("Add the webhook", "primary", problem, add)),
  ];
  return h("div", { class: "card form" }, parts, problem);
}

export async function showWebhooks(view, signal) {
  const [said, list, adding, sent] = [h("div", { "aria-live": "polite" }), h("div"), h("div"), h("div")];

  function showSecret(endpoint) {
    update(said, secretOf(endpoint));
    said.scrollIntoView({ block: "nearest" });
    refresh();
  }

  function endpointRow({ id, name, url, event_types: events }) {
    async function test() {
      const { status_code: status } = await call("POST", `${PATH}/${id}/test`, { event_type: events[0] });
      update(said, notice(status < 300 ? "good" : "bad", `${name} answered the test event with the status ${status}.`));
    }
    const rotation = { keep_old_secret_active_for_24_hours: true };
    const rotate = () => call("POST", `${PATH}/${id}/rotate_secret`, rotation).then(showSecret);
    const remove = () => call("DELETE", `${PATH}/${id}`).then(refresh);
    const buttons = buttonRow(
      action("Send a test", "", said, test),
      asking("New secret", "Make a new secret? The old one signs too, for 24 hours.", said, rotate),
      asking("Delete", "Delete this webhook?", said, remove),
    );
    return [[name, small(url)], small(events.join(", ")), buttons];
  }

  async function load(isCurrent) {
    const [{ data: endpoints }, { data: deliveries }] = await Promise.all([
      get(`${PATH}?limit=100`),
      get("v1/webhook_deliveries"),
    ]);
    await learnNames(deliveries);
    if (!isCurrent()) return;
    const none = empty("No webhooks", "A webhook tells your own server when a job ends.");
    update(
      list,
      endpoints.length > 0 ? table("webhooks", ["Webhook", "Events", "Actions"], endpoints.map(endpointRow)) : none,
    );
    const rows = deliveries.map((delivery) => deliveryRow(delivery, endpoints));
    update(
      sent,
      rows.length > 0 && [
        h("h2", {}, "Latest deliveries"),
        table("deliveries", ["Event", "Job", "Status", "Created"], rows),
      ],
    );
  }

  const refresh = poll(signal, load, showError(list));
  view.append(heading("Webhooks"), said, list, adding, sent);
  const { data: events } = await eventually(signal, "v1/webhook_event_types", showError(adding));
  adding.append(h("h2", {}, "Add a webhook"), newEndpointForm(events, showSecret));
}
