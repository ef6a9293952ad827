// An extension that gives pi the host's tools, since older versions of pi have no MCP.
import { connect } from "node:net";
import { basename, dirname } from "node:path";

export default async function (pi) {
  const path = process.env.WORKER_POOL_TOOLS;
  const cwd = process.cwd();
  process.chdir(dirname(path)); // The whole path may be too long for an address.
  const worker = connect(basename(path)).setEncoding("utf8");
  process.chdir(cwd);

  const waiting = new Map();
  let lastId = 0;
  let unread = "";
  const send = (message) => worker.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  const fail = (id, message) => waiting.get(id)?.({ error: { message } });

  worker.on("data", (text) => {
    const lines = (unread + text).split("\n");
    unread = lines.pop();
    for (const response of lines.map((line) => JSON.parse(line))) waiting.get(response.id)?.(response);
  });
  worker.on("error", () => {}); // "close" follows.
  worker.on("close", () => waiting.forEach((_, id) => fail(id, "The call's outcome is unknown.")));

  async function request(method, params, signal) {
    if (worker.destroyed || signal?.aborted) throw new Error("The call was not made.");
    const id = ++lastId;
    const cancel = () => {
      send({ method: "notifications/cancelled", params: { requestId: id } });
      fail(id, "The call was cancelled, and may have taken effect.");
    };
    signal?.addEventListener("abort", cancel);
    send({ id, method, params });
    const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    signal?.removeEventListener("abort", cancel);
    if (error || result.isError) throw new Error(error?.message ?? result.content[0].text);
    return result;
  }

  for (const { name, description, inputSchema } of (await request("tools/list")).tools) {
    pi.registerTool({
      name: `mcp__host__${name}`, // A bare name could replace one of pi's own tools.
      label: name,
      description,
      parameters: inputSchema,
      execute: (_id, input, signal) => request("tools/call", { name, arguments: input }, signal),
    });
  }
}
