// Follows the service's stream of ticks. EventSource cannot send a header, so this uses fetch.

import { request } from "./api.js";

const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 5000;

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

/** Calls `onChange` at each tick, and whenever the stream opens or breaks. Returns how to stop. */
export function followChanges(onChange) {
  const stopping = new AbortController();
  follow(onChange, stopping.signal);
  return () => stopping.abort();
}

async function follow(onChange, signal) {
  for (let pause = FIRST_PAUSE; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
    try {
      const response = await request("changes/stream", { signal });
      pause = FIRST_PAUSE;
      onChange();
      await readTicks(response.body, onChange);
    } catch {
      // The refresh that follows finds out what is wrong, and says it.
    }
    if (!signal.aborted) onChange();
    await sleep(pause);
  }
}

async function readTicks(body, onTick) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    if (lines.some((line) => line.startsWith("data:"))) onTick();
  }
}
