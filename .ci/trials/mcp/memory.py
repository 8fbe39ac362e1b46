"""Runs each load against a capped server, which must refuse in time, go on serving, and then stop cleanly. Linux only."""

import contextlib
import http.client
import json
import os
import resource
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

MB = 1_000_000
CAP = 1000 * MB
VERSION = "2026-07-28"
TOO_LARGE, BUSY = -32600, -31001
PARKS = "test_streaming_elicitation"
Json = dict[str, Any]


def dense(size: int) -> str:
    return "[" + ",".join(['{"":0}'] * (size // 7)) + "]"


def points(size: int) -> str:
    return "[" + ",".join(['{"x":1,"y":2}'] * (size // 14)) + "]"


def text(size: int) -> str:
    return '"' + "x" * size + '"'


def line(id: int, method: str, params: str) -> bytes:
    return f'{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}\n'.encode()


def initialize(padding: str) -> bytes:
    params = f'{{"protocolVersion":"2025-11-25","capabilities":{{"experimental":{{"p":{padding}}}}}}}'
    return line(0, "initialize", params)


def call(id: int, tool: str, arguments: str) -> bytes:
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    return line(id, "tools/call", f'{{"name":"{tool}","arguments":{arguments},"_meta":{json.dumps(meta)}}}')


def code_of(reply: Json) -> int | None:
    return reply.get("error", {}).get("code")


class Server:
    def __init__(self, over_http: bool, cleanup: Path) -> None:
        self.over_http = over_http
        self.connections: list[http.client.HTTPConnection] = []
        self.process = subprocess.Popen(
            [sys.argv[1], "--cleanup-file", cleanup, *(["--http", "127.0.0.1:0"] if over_http else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
        )
        pipes = self.process.stdin, self.process.stdout, self.process.stderr
        self.stdin, self.stdout, self.stderr = (cast(IO[bytes], pipe) for pipe in pipes)
        self.port = int(self.stderr.readline().split(b":")[2].split(b"/")[0]) if over_http else 0

    def post(self, request: bytes, tool: str | None) -> http.client.HTTPConnection:
        headers = {"content-type": "application/json"}
        if tool:
            headers |= {"mcp-protocol-version": VERSION, "mcp-method": "tools/call", "mcp-name": tool}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        self.connections.append(connection)
        connection.request("POST", "/mcp", request, headers)
        return connection

    def ask(self, request: bytes, tool: str | None = None) -> Json:
        if self.over_http:
            return json.load(self.post(request, tool).getresponse())
        self.stdin.write(request)
        self.stdin.flush()
        return json.loads(self.stdout.readline())

    def peak(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


def dense_initialize(server: Server) -> None:
    assert "result" in server.ask(initialize(dense(MB)))


def dense_requests(server: Server) -> None:
    padding = dense(16 * MB)
    assert code_of(server.ask(initialize(padding))) == TOO_LARGE
    assert code_of(server.ask(call(1, "greet", f'{{"p":{padding}}}'), "greet")) == TOO_LARGE


def ordinary_requests(server: Server) -> None:
    """`greet` parses all of its arguments as a `Value`, and `add` is a typed tool."""
    assert "result" in server.ask(call(1, "greet", f'{{"p":{points(5_700_000)}}}'), "greet")
    assert "result" in server.ask(call(1, "add", f'{{"a":2,"b":3,"p":{points(16 * MB)}}}'), "add")


def abandoned_sessions(server: Server) -> None:
    """On HTTP their capabilities come to 600 MB, and none is refused."""
    request = initialize(text(4 * MB))
    for _ in range(150 if server.over_http else 1):
        assert "result" in server.ask(request)


def until_busy(server: Server, request: bytes, tool: str) -> None:
    codes = (code_of(server.ask(request, tool)) for _ in range(100))
    assert next(filter(None, codes), None) == BUSY


def dense_tasks(server: Server) -> None:
    """Each handler parses its arguments, and keeps them."""
    request = call(1, "slow_compute", f'{{"seconds":600,"p":{dense(MB)}}}')
    tasks = b'"extensions": {"io.modelcontextprotocol/tasks": {}}'
    until_busy(server, request.replace(b'"elicitation": {}', tasks), "slow_compute")


def parked_calls(server: Server) -> None:
    until_busy(server, call(1, PARKS, f'{{"p":{text(16 * MB)}}}'), PARKS)


def unfinished_requests(server: Server) -> None:
    """No request has its last byte. On HTTP they come to 1.1 GB."""
    request = initialize(text(16 * MB))
    if not server.over_http:
        assert code_of(server.ask(request[:-1] * 3 + b"\n")) == TOO_LARGE
        return
    for _ in range(70):
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        server.connections.append(connection)
        headers = {"content-type": "application/json", "content-length": str(len(request))}
        with contextlib.suppress(ConnectionError):
            connection.request("POST", "/mcp", request[:-1], headers)


def unread_replies(server: Server) -> None:
    if server.over_http:
        request = call(1, "greet", f'{{"name":{text(16 * MB)}}}')
        statuses = (server.post(request, "greet").sock.recv(12, socket.MSG_PEEK) for _ in range(100))
        assert b"HTTP/1.1 503" in statuses
        return
    # Writes until the server has taken nothing for a second. A slow server only makes the load lighter.
    os.set_blocking(server.stdin.fileno(), False)
    sent, rest = 0, b""
    while select.select([], [server.stdin], [], 1)[1]:
        if not rest:
            sent += 1
            assert sent < 1000, "there is no back-pressure"
            rest = call(sent, "greet", f'{{"name":{text(MB)}}}')
        rest = rest[os.write(server.stdin.fileno(), rest) :]
    os.set_blocking(server.stdin.fileno(), True)
    replies = [json.loads(server.stdout.readline()) for _ in range(sent - 1)]
    replies.append(server.ask(rest))
    assert sorted(reply["id"] for reply in replies if "result" in reply) == list(range(1, sent + 1))


def run(load: Callable[[Server], None], most: int, over_http: bool, cleanup: Path) -> None:
    began = time.monotonic()
    server = Server(over_http, cleanup)
    try:
        load(server)
        assert server.ask(call(2, "add", '{"a":2,"b":3}'), "add")["result"]["content"][0]["text"] == "5"
        peak = server.peak()
        server.process.terminate()
        for connection in server.connections:
            connection.close()
        assert (server.process.wait(), server.stderr.read(), cleanup.read_text()) == (0, b"", "cleaned up\n")
    finally:
        server.process.kill()
    transport = "HTTP" if over_http else "stdio"
    print(f"{load.__name__:<19} {transport:<5} peak {peak // MB:>3} MB in {time.monotonic() - began:.1f} s", flush=True)
    assert peak <= most, f"the peak is over {most // MB} MB"


def main() -> None:
    most_megabytes = {
        dense_initialize: 30,
        dense_requests: 100,
        ordinary_requests: 450,
        abandoned_sessions: 450,
        dense_tasks: 450,
        parked_calls: 450,
        unfinished_requests: 450,
        unread_replies: 550,
    }
    for load, most in most_megabytes.items():
        for over_http in False, True:
            with tempfile.TemporaryDirectory() as scratch:
                run(load, most * MB, over_http, Path(scratch, "cleanup"))


main()
