"""A small server on the official Python SDK, with no shutdown code. Usage: python server.py [PORT]"""

import asyncio
import subprocess
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("small", log_level="WARNING")
timers: list[asyncio.Task[None]] = []


@server.tool()
async def quick() -> None:
    pass


@server.tool()
async def slow() -> None:
    await asyncio.sleep(2)


@server.tool()
async def timer() -> None:
    timers.append(asyncio.create_task(asyncio.sleep(600)))


@server.tool()
async def spawn() -> None:
    subprocess.Popen(["sleep", "600"])


try:
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
finally:
    Path("cleaned").touch()
