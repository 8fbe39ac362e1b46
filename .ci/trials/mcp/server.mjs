// A server on the official TypeScript SDK. Usage: node server.mjs 1|2 stdio|http
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { z } from "zod";

const [major, transport] = process.argv.slice(2);
const isLegacy = major === "1";
const { McpServer } = await import(isLegacy ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server");
/** @type {PromiseWithResolvers<void>} */
let cancellation = Promise.withResolvers();

/** @param {string} words */
const text = (words) => ({ content: [{ type: "text", text: words }] });

/** @returns {import("@modelcontextprotocol/server").McpServer} */
function build() {
  const server = new McpServer({ name: "typescript", version: major });
  const shape = { name: z.string() };
  server.registerTool("greet", { inputSchema: isLegacy ? shape : z.object(shape) }, ({ name }) => text(`Hello, ${name}!`));
  server.registerTool("hold", {}, async (context) => {
    const { signal, _meta, notify = context.sendNotification } = context.mcpReq ?? context;
    signal.addEventListener("abort", () => cancellation.resolve());
    await notify({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress: 1 } });
    await cancellation.promise;
    return text("released");
  });
  server.registerTool("await_cancellation", {}, async () => {
    await cancellation.promise;
    cancellation = Promise.withResolvers();
    return text("hold was cancelled");
  });
  return server;
}

/** @returns {Promise<import("node:http").RequestListener>} */
async function listener() {
  if (isLegacy) {
    const { StreamableHTTPServerTransport } = await import("@modelcontextprotocol/sdk/server/streamableHttp.js");
    const sessions = new Map();
    return async (request, response) => {
      let session = sessions.get(request.headers["mcp-session-id"]);
      if (!session) {
        session = new StreamableHTTPServerTransport({
          sessionIdGenerator: randomUUID,
          onsessioninitialized: (id) => void sessions.set(id, session),
        });
        await build().connect(session);
      }
      await session.handleRequest(request, response);
    };
  }
  const { createMcpHandler } = await import("@modelcontextprotocol/server");
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  return toNodeHandler(createMcpHandler(build));
}

if (transport === "http") {
  const http = createServer(await listener());
  http.listen(0, "127.0.0.1", () => console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`));
} else if (isLegacy) {
  const { StdioServerTransport } = await import("@modelcontextprotocol/sdk/server/stdio.js");
  await build().connect(new StdioServerTransport());
} else {
  const { serveStdio } = await import("@modelcontextprotocol/server/stdio");
  serveStdio(build);
}
