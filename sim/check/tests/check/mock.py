"""A correct MCP server of both eras, unless its arguments give it faults or quirks, as NAME or NAME=VALUE.

It runs in a scratch folder. It serves stdio, or HTTP with http=HOST:PORT, and appends what it is asked to the file `seen`.
"""
import json, os, signal, sys, threading, time

FLAGS = dict(arg.partition("=")[::2] for arg in sys.argv[1:])
MODERN = "2026-07-28"
TOOLS = ["echo", "slow", "timer", "spawn", "spawn-while-running", "endless", "needs-arguments", "fails", "crash", "dangerous"]
children, calls, sessions = [], {}, set()
stopping, timers, discovered = threading.Event(), threading.Event(), threading.Event()
writing = threading.Lock()
has = FLAGS.__contains__


def record(line):
    with open("seen", "a") as seen:
        seen.write(line + "\n")


def times_seen(word):
    with open("seen") as seen:
        return seen.read().count(word)


def first_time(name):
    try:
        os.mkdir(name)
        return True
    except FileExistsError:
        return False


def background(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def spawn():
    """The child is detached, shares stdin and stdout, and ignores SIGTERM."""
    children.append(os.posix_spawnp("sh", ["sh", "-c", "trap '' TERM; exec sleep 600"], os.environ, setsid=True))


def stop(cause):
    if has("ignore-" + cause) or (has("timer-holds") and timers.is_set() and cause == "eof"):
        return
    if has("hangs-in-copy") and copy == int(FLAGS["hangs-in-copy"]):
        return
    if has("crash-on-" + cause):
        os.write(2, b"ValueError: \x1b[31mboom\n  at the end\n")
        os._exit(3)
    stopping.set()
    if has("torn") and calls:
        os.write(1, b'{"jsonrpc":"2.0","id":')
        os._exit(0)
    while calls and not has("drops-calls"):
        time.sleep(0.01)
    time.sleep(float(FLAGS.get("slow-exit", 0)))
    if has("waits-for-streams") and "stream" in sessions:
        time.sleep(float(FLAGS["waits-for-streams"]))
    for child in [] if has("orphans") else children:
        os.kill(child, signal.SIGKILL)
    if not has("no-cleanup"):
        with open("cleaned", "w") as file:
            file.write("done")
    if has("lock"):
        os.rmdir("lock")
    os._exit(int(FLAGS.get("status-on-" + cause, 0)))


def error(code, message="no"):
    return {"error": {"code": code, "message": message}}


def call(request, cancelled, send):
    name = request["params"]["name"]
    record("call " + name)
    if name == "needs-arguments":
        return error(-32602, "n is required")
    if name == "fails":
        return {"result": {"isError": True, "content": [{"type": "text", "text": "no such file"}]}}
    if name == "crash":
        os._exit(7)
    if name == "timer":
        timers.set()
    if name.startswith("spawn"):
        spawn()
    if name in ("slow", "endless", "spawn-while-running"):
        # A call that is to be dropped must not finish first, however slow the machine. Each era times one.
        is_dropped = name == "slow" and has("drops-calls") and not first_time(f"timed-{MODERN in str(request)}")
        end = time.monotonic() + (600 if name == "endless" or is_dropped else 1)
        while time.monotonic() < end:
            if cancelled.is_set() and has("answers-cancel"):
                return error(0, "Request cancelled")
            if cancelled.is_set() and has("crash-on-cancel"):
                os._exit(4)
            if cancelled.is_set() and not has("ignores-cancel") and not has("progress-after-cancel"):
                return None
            if stopping.is_set() and not has("drops-calls") and not has("torn"):
                return error(-31002, "cut off")
            send({"method": "notifications/progress", "params": {"progressToken": request["id"], "progress": time.monotonic()}})
            time.sleep(0.05)
        if name == "spawn-while-running":
            os.kill(children.pop(), signal.SIGKILL)
    return None if cancelled.is_set() and not has("ignores-cancel") else {"result": {"content": []}}


def answer(request):
    method = request["method"]
    record("asked " + method)
    if method == "server/discover":
        if has("crash-on-discover"):
            os._exit(5)
        if has("legacy-only"):
            return None if has("silent-on-unknown") else error(-32601)
        if first_time("warm"):
            time.sleep(float(FLAGS.get("cold-start", 0)))
        discovered.set()
        return {"result": {"resultType": "complete", "supportedVersions": [MODERN], "capabilities": {"tools": {}}}}
    if method == "initialize":
        if has("modern-only") or (has("no-fallback") and discovered.is_set()):
            return error(-32600)
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
    if method == "tools/list":
        cursor = FLAGS.get("cursor", "more")
        if request.get("params", {}).get("cursor") == cursor and not has("one-page"):
            return {"result": {"tools": [{"name": name} for name in TOOLS[1:]]}}
        return {"result": {"tools": [{"name": TOOLS[0]}], "nextCursor": cursor}}
    return error(-32601)


def handle(message, send):
    """Gives the work that is left to do, once the message has been admitted."""
    if message["method"] == "notifications/cancelled":
        calls.get(message["params"]["requestId"], threading.Event()).set()
        if has("hangs-on-cancel"):
            FLAGS["mute"] = ""
    if "id" not in message:
        return lambda: None

    def reply(outcome):
        for _ in range(0 if outcome is None else 2 if has("duplicates") else 1):
            send({"id": message["id"], **outcome})

    if message["method"] != "tools/call":
        reply(answer(message))
        return lambda: None
    cancelled = calls[message["id"]] = threading.Event()

    def work():
        reply(call(message, cancelled, send))
        calls.pop(message["id"], None)

    return work


def encode(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def serve_stdio():
    def send(message):
        try:
            with writing:
                os.write(1, encode(message) + b"\n")
        except BrokenPipeError:
            background(stop, "pipe")

    for line in sys.stdin.buffer:
        message = json.loads(line)
        if has("mute"):
            continue
        if has("replaced") and times_seen("started") > copy:
            os._exit(0)
        if has("loses-one-in") and message["method"] == "tools/call":
            record("turn")
            if times_seen("turn") >= int(FLAGS["loses-one-in"]) and first_time("lost"):
                continue
        work = handle(message, send)
        if has("sequential"):
            work()
        else:
            background(work)
    stop("eof")


def serve_exchange(connection):
    stream = connection.makefile("rb")
    verb = stream.readline().decode().partition(" ")[0]
    headers = {}
    while line := stream.readline().decode().strip():
        name, _, value = line.partition(": ")
        headers[name] = value
    message = json.loads(stream.read(int(headers.get("content-length", 0))) or "{}")
    session = headers.get("mcp-session-id")

    def head(status, extra=""):
        connection.sendall(f"HTTP/1.0 {status} X\r\ncontent-type: text/event-stream\r\n{extra}\r\n".encode())

    def send(message):
        try:
            connection.sendall(b"data: " + encode(message) + b"\n\n")
        except OSError:
            pass

    if has("status"):
        return head(FLAGS["status"])
    if has("throttles-cancel") and message.get("method") == "notifications/cancelled":
        FLAGS["status"] = "429"
        return head(429)
    if has("throttles-after") and verb == "DELETE" and times_seen("deleted") >= int(FLAGS["throttles-after"]):
        return head(429)
    if session and session not in sessions:
        return head(FLAGS.get("unknown-session", 404))
    if verb == "DELETE":
        if has("no-delete"):
            return head(405)
        if has("hangs-on-delete"):
            return threading.Event().wait()
        if has("crash-on-delete"):
            os._exit(6)
        if has("race"):
            sessions.add("closing " + session)
            time.sleep(0.05)
        if not has("keeps-session"):
            sessions.discard(session)
        record("deleted")
        return head(FLAGS.get("delete-status", 200))
    if "closing " + str(session) in sessions:
        return threading.Event().wait() if FLAGS["race"] == "hang" else head(FLAGS["race"])
    if verb == "GET" or message.get("method") == "subscriptions/listen":
        if has("no-streams"):
            return head(405)
        sessions.add("stream")
        head(200)
        return (threading.Event() if has("waits-for-streams") else stopping).wait()
    if "id" not in message:
        head(202)
    elif message["method"] == "initialize" and not has("stateless"):
        if has("one-session") and not first_time(f"session-{os.getpid()}"):
            return head(400)
        sessions.add(session := os.urandom(8).hex())
        record("opened")
        head(200, f"mcp-session-id: {session}\r\n")
    else:
        head(200)
    if message:
        handle(message, send)()
    if has("revives-session") and message.get("method") == "tools/call":
        sessions.add(session)


def serve_http():
    import socket

    def serve(connection):
        with connection:
            try:
                serve_exchange(connection)
            except OSError:
                pass

    # Without SO_REUSEADDR, on purpose.
    listener = socket.socket()
    host, port = FLAGS["http"].split(":")
    listener.bind((host, int(port)))
    listener.listen()
    while True:
        background(serve, listener.accept()[0])


record(f"started {os.getpid()}")
copy = times_seen("started")
if has("lock") and not first_time("lock"):
    sys.exit(int(FLAGS["lock"]))
if has("banner"):
    print("\x1b[1mListening", flush=True)
while has("flood"):
    os.write(1, b"y\n" * 4096)
if has("chatty"):
    sys.stderr.write("log line\n" * 50_000)
if has("helper"):
    spawn()
# As Python itself does, leave a signal alone if it was inherited as ignored.
for cause, number in [("term", signal.SIGTERM), ("int", signal.SIGINT)]:
    if has("dies-on-" + cause):
        signal.signal(number, signal.SIG_DFL)
    elif signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, lambda *_, cause=cause: background(stop, cause))
background(serve_http if has("http") else serve_stdio)
while True:
    time.sleep(0.2)
