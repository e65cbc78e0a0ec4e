// A cluster's server-sent events. EventSource cannot send a token, so they are read with fetch.

import { path, request } from "./api.js";

const RETRY_MS = 2_000;
const SILENCE_MS = 20_000; // several of the controller's keep-alives

/** Stays connected until it is closed. Calls `onNews` for events, and whenever it opens or breaks. */
export class EventStream {
  open = false;
  #closed = false;
  #attempt;

  constructor(cluster, onNews) {
    this.cluster = cluster;
    this.#run(onNews);
  }

  close() {
    this.#closed = true;
    this.#attempt.abort();
  }

  async #run(onNews) {
    while (!this.#closed) {
      await this.#listen(onNews).catch(() => {}); // the reads that `onNews` causes will find the reason
      if (this.open) onNews();
      this.open = false;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #listen(onNews) {
    const attempt = (this.#attempt = new AbortController());
    const watch = () => setTimeout(() => attempt.abort(), SILENCE_MS);
    let watchdog = watch();
    try {
      const response = await request(path`clusters/${this.cluster}/events/stream`, { signal: attempt.signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      this.open = true;
      onNews();
      let unfinished = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        clearTimeout(watchdog);
        watchdog = watch();
        const lines = (unfinished + chunk.value).split("\n");
        unfinished = lines.pop();
        if (lines.some((line) => line.startsWith("data:"))) onNews();
      }
    } finally {
      clearTimeout(watchdog);
    }
  }
}
