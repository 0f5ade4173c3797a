"""The token, and the signed cookie that stands for it in a browser."""

import hashlib
import hmac
import time

from itsdangerous import BadSignature, Signer
from starlette.requests import HTTPConnection

SESSION_S = 7 * 24 * 3600


class Credentials:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        # Slow to derive, so that a cookie which leaks is no shortcut to guessing the token.
        key = hashlib.pbkdf2_hmac("sha256", self._token, b"tensorhop session", 100_000)
        # Not TimestampSigner, which refuses a cookie from a replica whose clock is a little ahead.
        self._signer = Signer(key, digest_method=hashlib.sha256)

    def is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(), self._token)

    def has_bearer(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(token.strip())

    def has_session(self, request: HTTPConnection) -> bool:
        try:
            ends = self._signer.unsign(request.cookies.get(cookie_name(request), ""))
        except BadSignature:
            return False
        return int(ends) > time.time()

    def new_session(self) -> str:
        """Nothing is kept, so a sign-in outlives a restart, and ends when the token changes."""
        return self._signer.sign(str(int(time.time()) + SESSION_S)).decode()


def cookie_name(request: HTTPConnection) -> str:
    # Browsers share cookies between ports, where two forwarded services would sign each other out.
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"tensorhop_{port}" if port.isascii() and port.isdigit() else "tensorhop"
