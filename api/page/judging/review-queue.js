// A review's rows in their random order, fetched ahead of the reader, and its verdicts, saved behind them.

import { call, get } from "../base/service.js";

const PAGE_ROWS = 20;
const AHEAD = 5;

export class ReviewQueue {
  #path;
  #rows = new Map();
  #saving = Promise.resolve();

  // `review` is the service's account of the verdicts so far.
  constructor(jobId, review) {
    this.#path = `v1/jobs/${jobId}/review/rows`;
    this.review = review;
  }

  at(place) {
    return this.#rows.get(place);
  }

  // Fetches the row at `place`, and enough after it that the next key need not wait.
  async fetchFrom(place) {
    const wanted = Array.from({ length: AHEAD }, (_, step) => place + step).filter((each) => each <= this.review.size);
    const missing = wanted.find((each) => !this.#rows.has(each));
    if (!missing) return;
    const { data } = await get(`${this.#path}?after=${missing - 1}&limit=${PAGE_ROWS}`, 60);
    // A row that is here already may have a newer verdict.
    for (const row of data) if (!this.#rows.has(row.place)) this.#rows.set(row.place, row);
  }

  // Verdicts are sent in turn, so that the last for a row is the one that stands. With none, it is taken back.
  save(place, verdict) {
    const send = async () => {
      const reply = await call(verdict ? "PUT" : "DELETE", `${this.#path}/${place}`, verdict, { seconds: 15 });
      this.at(place).verdict = reply.verdict ?? null;
      this.review = reply;
    };
    const sent = this.#saving.then(send);
    this.#saving = sent.catch(() => null);
    return sent;
  }
}
