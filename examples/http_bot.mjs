// A chat bot for Node 18 or later, with no dependencies. Its "chat platform" is the terminal.
//
//   worker-pool serve --state-dir state --outbox --approvals &
//   node examples/http_bot.mjs state
//
// Type a prompt, or "yes" or "no" when the agent asks. Kill either process: nothing is lost.
import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { request } from "node:http";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const socketPath = `${process.argv[2] ?? "state"}/control.sock`;

// Every call below is safe to repeat, so this tries again until a pool answers.
async function call(path, fields) {
  for (; ; await sleep(500)) {
    const answer = await new Promise((resolve, reject) => {
      const options = { socketPath, path: `/api/${path}`, method: fields ? "POST" : "GET" };
      request(options, resolve).on("error", reject).end(fields && JSON.stringify(fields));
    }).catch(() => null);
    const body = answer && answer.statusCode !== 503 && (await buffer(answer).catch(() => null));
    if (body && answer.statusCode >= 400) throw new Error(JSON.parse(body).message);
    if (body) return answer.headers["content-type"].includes("json") ? JSON.parse(body) : body;
  }
}

// A real bot passes `message.key` to its platform, which can then drop a redelivered message.
async function post({ call: kind, receipt, message, reply, request: asked }) {
  if (kind === "send" || kind === "edit") console.log(`agent: ${message.text}`);
  if (kind === "approval") {
    console.log(`agent asks: ${asked.questions[0]?.text ?? `${asked.summary} (yes or no)`}`);
  }
  if (kind === "turn_ended" && reply.error) console.log(`error: ${reply.error.message}`);
  if (kind === "send_file") {
    const name = `${message.key}-${basename(message.file.name)}`;
    await writeFile(name, await call(`outbox/files/${receipt}`));
    console.log(`agent sent a file: ${name}`);
  }
}

async function deliver() {
  for (;;) {
    const wanted = { approvals: true, previews: false, typing: false };
    const { items } = await call("outbox/take", { lease_s: 10, ...wanted });
    for (const item of items) {
      const status = await post(item).then(() => "sent", () => "failed");
      await call("outbox/ack", { receipt: item.receipt, status, platform_id: item.message?.key });
    }
  }
}

async function hear(text) {
  const one = (await call("approvals")).approvals.find(({ route }) => route === "terminal");
  if (!one) return call("sessions/terminal/turns", { prompt: text, turn_id: randomUUID() });
  const [question] = one.questions;
  const answer = question ? { allow: true, answers: { [question.text]: text } } : {};
  return call(`approvals/${one.id}`, { allow: text === "yes", reason: text, ...answer });
}

deliver();
for await (const text of createInterface({ input: process.stdin })) {
  await hear(text).catch((error) => console.log(`error: ${error.message}`));
}
