"""Limits on the size and the rate of requests."""

import threading
import time
from collections import deque

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 12_000_000
MAX_PIXELS = 25_000_000

POLICY = (
    "default-src 'none'; img-src 'self' data: blob:; style-src 'unsafe-inline'; script-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that stops reading a body once it is too large, and marks every response as private."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        async def counted() -> Message:
            nonlocal received
            if declared <= MAX_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BYTES:
                    return message
            raise HTTPException(413, f"An upload may have at most {MAX_BYTES // 10**6} MB.")

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        return await self._app(scope, counted, marked)


class RateLimit:
    def __init__(self, per_minute: int, what: str) -> None:
        self._most, self._what = per_minute, what
        self._times: deque[tuple[float, str]] = deque()
        self._counts: dict[str, int] = {}
        self._lock = threading.Lock()

    def spend(self, key: str) -> None:
        now = time.monotonic()
        with self._lock:
            while self._times and self._times[0][0] < now - 60:
                old = self._times.popleft()[1]
                self._counts[old] -= 1
                if not self._counts[old]:
                    del self._counts[old]
            if self._counts.get(key, 0) >= self._most:
                raise HTTPException(
                    429, f"The limit is {self._most} {self._what} a minute. Wait a little.", {"Retry-After": "60"}
                )
            self._times.append((now, key))
            self._counts[key] = self._counts.get(key, 0) + 1
