"""The browser's way in when there is a token."""

from pathlib import Path
from urllib.parse import parse_qsl, quote

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader

from tensorhop_app.server.body import BodyReader
from tensorhop_app.server.credentials import SESSION_S, Credentials, cookie_name

SIGN_IN_PATH = "/sign-in"
CHALLENGE = {"WWW-Authenticate": 'Bearer realm="tensorhop"'}
_MAX_FORM_BYTES = 64 * 2**10

_templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)


def sign_in_page(request: Request, destination: str, refused: bool = False) -> Response:
    """The form, shown at the address that was asked for. `destination` is relative to the service's root."""
    root = "../" * (request.scope["path"].count("/") - 1)
    page = _templates.get_template("sign_in.html").render(root=root, destination=destination, refused=refused)
    return HTMLResponse(page, 401, CHALLENGE)


def add_sign_in(app: FastAPI, credentials: Credentials) -> None:
    reader = BodyReader(_MAX_FORM_BYTES, 64 * _MAX_FORM_BYTES)

    @app.get(SIGN_IN_PATH)
    async def form(request: Request) -> Response:
        return sign_in_page(request, "")

    @app.post(SIGN_IN_PATH)
    async def sign_in(request: Request) -> Response:
        fields = dict(parse_qsl((await reader.read(request)).decode(errors="replace")))
        destination = fields.get("destination", "")
        if not credentials.is_token(fields.get("token", "").strip()):
            return sign_in_page(request, destination, refused=True)
        # After "./", no destination can name another site.
        response = RedirectResponse("./" + quote(destination, safe="/?&=%+"), 303)
        https = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        # With no path, the browser takes this route's folder, which is right under any proxy's prefix.
        response.set_cookie(
            cookie_name(request), credentials.new_session(), SESSION_S, path=None, secure=https, httponly=True
        )
        return response
