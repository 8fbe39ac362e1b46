"""The official Python client against the example server. Usage: python client.py legacy|modern URL|PROGRAM"""

import asyncio
import sys

from mcp import Client, StdioServerParameters, types


async def answer(_context: object, _request: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada", "color": "green"})


async def main(era: str, target: str) -> None:
    server = target if target.startswith("http:") else StdioServerParameters(command=target)
    async with Client(server, mode="auto" if era == "modern" else "legacy", elicitation_callback=answer) as client:

        async def call(tool: str, **arguments: str) -> str:
            return (await client.call_tool(tool, arguments)).content[0].text

        assert (client.protocol_version == "2026-07-28") == (era == "modern"), client.protocol_version
        assert "slow" in [tool.name for tool in (await client.list_tools()).tools]
        assert await call("greet", name="Ada") == "Hello, Ada!"
        if era == "modern":
            assert await call("test_input_required_result_multi_round") == "Ada likes green."

        async def cancel(_progress: float, _total: float | None, _message: str | None) -> None:
            slow.cancel()

        slow = asyncio.create_task(client.call_tool("slow", progress_callback=cancel))
        await asyncio.wait([slow])
        assert slow.cancelled(), "progress arrived"
        assert await call("timer") == "started a timer"


asyncio.run(main(*sys.argv[1:]))
