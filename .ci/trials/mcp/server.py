"""A server on the official Python SDK, 1 or 2. Usage: python server.py stdio|http"""

import asyncio
import socket
import sys

import uvicorn

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("python", log_level="WARNING")
cancellations: asyncio.Queue[None] = asyncio.Queue()


@server.tool()
def greet(name: str) -> str:
    return f"Hello, {name}!"


@server.tool()
async def hold(context: Context) -> str:
    try:
        await context.report_progress(1)
        return await asyncio.Future[str]()
    finally:
        cancellations.put_nowait(None)


@server.tool()
async def await_cancellation() -> str:
    await cancellations.get()
    return "hold was cancelled"


if sys.argv[1] == "http":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
else:
    server.run()
