// A small server on the official TypeScript SDK. Usage: node server.mjs 1|2 SHUTDOWN [PORT]
//
// SHUTDOWN is what it does about stopping:
//   none        nothing
//   listener    on SIGTERM it closes its listener
//   transports  on SIGTERM it closes its listener and its transports
//   tidy        on stdio, every kind of stop ends its children, writes the file `cleaned` and exits
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [major, shutdown, port] = process.argv.slice(2);
const first = major === "1";
const sdk = await import(first ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server");
/** @type {import("node:child_process").ChildProcess[]} */
const children = [];

/** @returns {import("@modelcontextprotocol/server").McpServer} */
function build() {
  const server = new sdk.McpServer({ name: "small", version: major });
  const tools = {
    quick: () => {},
    slow: () => sleep(2000),
    timer: () => void setInterval(() => {}, 1000),
    spawn: () => children.push(spawn("sleep", ["600"])),
  };
  for (const [name, work] of Object.entries(tools)) {
    server.registerTool(name, {}, async () => {
      await work();
      return { content: [] };
    });
  }
  return server;
}

/** @returns {Promise<void>} */
async function serveStdio() {
  if (first) {
    const { StdioServerTransport } = await import("@modelcontextprotocol/sdk/server/stdio.js");
    await build().connect(new StdioServerTransport());
  } else {
    (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
  }
  if (shutdown === "tidy") {
    const stop = () => {
      children.forEach((child) => child.kill());
      writeFileSync("cleaned", "");
      process.exit(0);
    };
    process.stdin.on("end", stop);
    process.stdout.on("error", stop);
    process.on("SIGTERM", stop).on("SIGINT", stop);
  }
}

/** @returns {Promise<void>} */
async function serveHttp() {
  const { createServer } = await import("node:http");
  const { json } = await import("node:stream/consumers");
  const adapter = await import(first ? "@modelcontextprotocol/sdk/server/streamableHttp.js" : "@modelcontextprotocol/node");
  const Transport = adapter.StreamableHTTPServerTransport ?? adapter.NodeStreamableHTTPServerTransport;
  const modern = first ? undefined : adapter.toNodeHandler(sdk.createMcpHandler(build));
  const sessions = new Map();

  const http = createServer(async (request, response) => {
    const body = request.method === "POST" ? await json(request) : undefined;
    if (modern && request.headers["mcp-method"]) return modern(request, response, body);
    const id = request.headers["mcp-session-id"];
    let transport = sessions.get(id);
    if (id && !transport) return response.writeHead(404).end();
    if (!transport) {
      transport = new Transport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (opened) => void sessions.set(opened, transport),
        onsessionclosed: (closed) => void sessions.delete(closed),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response, body);
  }).listen(Number(port), "127.0.0.1");

  if (shutdown !== "none") {
    process.on("SIGTERM", () => {
      http.close();
      if (shutdown === "transports") sessions.forEach((transport) => transport.close());
    });
  }
}

await (port ? serveHttp() : serveStdio());
