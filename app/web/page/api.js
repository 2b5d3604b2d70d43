// Requests to the server. Every error that they throw has a message fit to show.
import { askForKey, currentKey } from "./key.js";

export class KeyNeeded extends Error {
  message = "The server needs its API key.";
}

function unreachable() {
  throw new Error("The server does not answer. Check that weir serve is still running.");
}

async function request(path, options = {}) {
  for (;;) {
    const key = currentKey();
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch(unreachable);
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    if (response.status !== 401)
      throw new Error(body?.error?.message ?? `The server gave status ${response.status}.`);
    if (key === currentKey() && !(await askForKey())) throw new KeyNeeded();
  }
}

export async function getEngine() {
  return (await request("engine")).json();
}

// Yields the chunks of a streamed reply.
export async function* streamChat(fields, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the reply ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
