// The official TypeScript client against the example server. Usage: node client.mjs 1|2 legacy|modern URL|PROGRAM
import assert from "node:assert/strict";

const [major, era, target] = process.argv.slice(2);
const modules =
  major === "1"
    ? ["index.js", "stdio.js", "streamableHttp.js"].map((file) => `@modelcontextprotocol/sdk/client/${file}`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const client = new sdk.Client(
  { name: "typescript", version: major },
  { capabilities: { elicitation: {} }, versionNegotiation: { mode: era === "modern" ? "auto" : "legacy" } },
);
/** @type {Error[]} */
const errors = [];
client.onerror = (error) => errors.push(error);
if (era === "modern") {
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada", color: "green" } }));
}
const transport = target.startsWith("http:")
  ? new sdk.StreamableHTTPClientTransport(new URL(target))
  : new sdk.StdioClientTransport({ command: target });
await client.connect(transport);

/**
 * @param {string} name
 * @param {object} [args]
 * @param {object} [options]
 * @returns {Promise<string>}
 */
async function call(name, args = {}, options = {}) {
  const params = { name, arguments: args };
  const result = await (major === "1" ? client.callTool(params, undefined, options) : client.callTool(params, options));
  return result.content[0].text;
}

assert.ok((await client.listTools()).tools.some((tool) => tool.name === "slow"));
assert.equal(await call("greet", { name: "Ada" }), "Hello, Ada!");
await assert.rejects(call("absent"), { code: -32602 });
if (era === "modern") {
  assert.equal(await call("test_input_required_result_multi_round"), "Ada likes green.");
} else {
  await client.ping();
}
assert.deepEqual(errors, []);

const abort = new AbortController();
await assert.rejects(call("slow", {}, { signal: abort.signal, onprogress: () => abort.abort() }));
assert.ok(abort.signal.aborted, "progress arrived");
assert.equal(await call("timer"), "started a timer");
await transport.terminateSession?.();
await client.close();
