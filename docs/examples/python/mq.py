"""A small ReflexMQ client. The connection has a thread of its own, so it answers pings while your code blocks."""

import asyncio
import contextlib
import itertools
import json
import logging
import random
import secrets
import threading

import websockets

log = logging.getLogger("mq")

OFFLINE_SECONDS = 30  # How long a call waits for the connection to return.
MAX_UNSENT = 100  # Replies that are kept while the link is broken.
LINK_ERRORS = (OSError, asyncio.TimeoutError, websockets.WebSocketException)


class ReflexError(Exception):
    def __init__(self, failure):
        self.code = failure["code"]
        self.retryable = failure.get("retryable", False)
        super().__init__(f"{self.code}: {failure['message']}")


class Message:
    """A handler's second argument. `cancelled` is set once nobody wants its work any more."""

    def __init__(self, client, fields):
        self.id, self.attempt, self.headers = fields["id"], fields["attempt"], fields["headers"]
        self.cancelled = threading.Event()
        self._client = client
        # A tag holds only on the socket that it came over.
        self._socket = self._tag = None

    def progress(self, value=None):
        """Tells the sender how far the work is, and the server that it goes on."""
        self._client._in_loop(_tell(self._socket, method="progress", params={"tag": self._tag, "value": value}))


class Client:
    """`handlers` maps event names to functions of (body, message). The rest is the hello: `service`, `token`."""

    def __init__(self, url, handlers=None, on_progress=None, **hello):
        self._url, self._handlers, self._on_progress = url, handlers or {}, on_progress
        # The same secret at each reconnect makes this the same service, with the same mail.
        self._hello = {"secret": secrets.token_hex(16), **hello}
        self._ids = itertools.count(1)
        self._calls, self._running, self._unsent = {}, {}, {}
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            self._in_loop(self._start())
        except BaseException:
            self._loop.call_soon_threadsafe(self._loop.stop)
            raise
        return self

    def __exit__(self, *_):
        self._in_loop(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def call(self, method, **params):
        """Runs any operation of the protocol, and returns its result. Any thread may call it."""
        return self._in_loop(self._call(method, params))

    def serve_forever(self):
        """Raises once the server has refused this client for good."""
        self._in_loop(asyncio.wait([self._keeper]))
        self._keeper.result()

    def _in_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        self._online = asyncio.Event()
        await self._open()
        self._keeper = asyncio.create_task(self._stay_connected())

    async def _stop(self):
        self._keeper.cancel()
        for message in self._running.values():
            message.cancelled.set()
        await _tell(self._socket, method="leave", params={})
        await self._socket.close()

    async def _open(self):
        # The package's default of 1 MiB is less than a body may have.
        self._socket = await websockets.connect(self._url, max_size=64 * 2**20)
        self._reader = asyncio.create_task(self._read(self._socket))
        try:
            await self._ask("hello", self._hello)
        except Exception:
            await self._socket.close()
            raise
        self._online.set()

    async def _stay_connected(self):
        while True:
            closing = await self._reader
            if closing and closing["code"] in ("REPLACED", "KICKED"):
                raise ReflexError(closing)
            log.warning("the connection has ended: reconnecting")
            for tries in itertools.count():
                await asyncio.sleep(random.uniform(0, 0.2 * 2 ** min(tries, 5)))
                try:
                    await self._open()
                    break
                except (ReflexError, *LINK_ERRORS) as error:
                    if isinstance(error, ReflexError) and not error.retryable:
                        raise
            log.warning("reconnected")

    async def _call(self, method, params):
        if self._keeper.done():
            self._keeper.result()
        try:
            await asyncio.wait_for(self._online.wait(), OFFLINE_SECONDS)
        except asyncio.TimeoutError:
            raise ConnectionError(f"{method} was not sent: the server is out of reach") from None
        return await self._ask(method, params)

    async def _ask(self, method, params):
        call_id, reader = next(self._ids), self._reader
        answer = self._calls[call_id] = self._loop.create_future()
        try:
            await _tell(self._socket, id=call_id, method=method, params=params)
            await asyncio.wait([answer, reader], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._calls[call_id]
        if not answer.done():
            raise ConnectionError(f"the connection ended before {method} was answered")
        frame = answer.result()
        if "error" in frame:
            # `data` is the server's failure. A malformed call has only JSON-RPC's own number.
            raise ReflexError(frame["error"].get("data", frame["error"]))
        return frame["result"]

    async def _read(self, socket):
        """Returns the server's reason for closing, if it gave one."""
        closing = None
        with contextlib.suppress(websockets.ConnectionClosed):
            async for text in socket:
                frame = json.loads(text)
                method, params = frame.get("method"), frame.get("params")
                if method is None and frame["id"] in self._calls:
                    self._calls[frame["id"]].set_result(frame)
                elif method == "message":
                    await self._receive(socket, frame["id"], params)
                elif method == "cancel" and params["id"] in self._running:
                    # It may come again, and then starts afresh.
                    self._running.pop(params["id"]).cancelled.set()
                elif method == "progress" and self._on_progress:
                    self._loop.call_soon(self._on_progress, params["id"], params.get("value"))
                elif method == "closing":
                    closing = params
        self._online.clear()
        return closing

    async def _receive(self, socket, tag, fields):
        """After a broken link the server pushes a message again, under a new tag. That must not run it twice."""
        if fields["id"] in self._unsent:
            await _tell(socket, id=tag, **self._unsent.pop(fields["id"]))
            return
        is_new = fields["id"] not in self._running
        message = self._running.setdefault(fields["id"], Message(self, fields))
        message._socket, message._tag = socket, tag
        if is_new:
            # The event's concurrency bounds how many threads there are.
            threading.Thread(target=self._handle, args=(message, fields), daemon=True).start()

    def _handle(self, message, fields):
        """A result acknowledges the message, and an error fails this attempt."""
        try:
            outcome = {"result": self._handlers[fields["event"]](fields.get("body"), message)}
            json.dumps(outcome, allow_nan=False)
        except Exception as error:
            log.exception("the handler of %s failed on %s", fields["event"], message.id)
            outcome = {"error": {"code": -32000, "message": str(error)}}
        self._in_loop(self._settle(message, outcome))

    async def _settle(self, message, outcome):
        if self._running.get(message.id) is message:
            del self._running[message.id]
        sent = await _tell(message._socket, id=message._tag, **outcome)
        if not sent and "result" in outcome and not message.cancelled.is_set():
            self._unsent[message.id] = outcome
            if len(self._unsent) > MAX_UNSENT:
                del self._unsent[next(iter(self._unsent))]


async def _tell(socket, **frame):
    """Returns whether the socket was still open."""
    try:
        await socket.send(json.dumps({"jsonrpc": "2.0", **frame}, allow_nan=False))
        return True
    except websockets.ConnectionClosed:
        return False
