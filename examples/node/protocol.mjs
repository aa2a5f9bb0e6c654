// The adapter protocol: one JSON object a line on stdin and stdout.

import { createInterface } from "node:readline";

export const UNSUPPORTED = { unsupported: true };

/** Answer each request with the handler named by its `op`, until the input ends. */
export async function serve(handlers) {
  for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity })) {
    const request = JSON.parse(line);
    let reply;
    try {
      reply = Object.hasOwn(handlers, request.op) ? await handlers[request.op](request) : UNSUPPORTED;
    } catch (error) {
      reply = { error: String(error.stack) };
    }
    process.stdout.write(`${JSON.stringify({ id: request.id, ...reply })}\n`);
  }
}
