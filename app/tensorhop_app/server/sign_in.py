"""The browser's way in and out when there is a token."""

from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader

from tensorhop_app.server.body import BodyReader
from tensorhop_app.server.credentials import SESSION_S, Credentials, cookie_name
from tensorhop_app.server.responses import JsonResponse

SIGN_IN_PATH = "/sign-in"
SIGN_OUT_PATH = "/sign-out"
CHALLENGE = {"WWW-Authenticate": 'Bearer realm="tensorhop"'}
_MAX_FORM_BYTES = 64 * 2**10

_templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)


def sign_in_page(request: Request, destination: str, refused: bool = False) -> Response:
    """The form, shown at the address that was asked for. `destination` is relative to the service's root."""
    root = "../" * (request.scope["path"].count("/") - 1)
    page = _templates.get_template("sign_in.html").render(root=root, destination=destination, refused=refused)
    return HTMLResponse(page, 401, CHALLENGE)


def add_sign_in(app: FastAPI, credentials: Credentials | None) -> None:
    @app.get("/api/v1/session", include_in_schema=False)
    async def session(request: Request) -> Response:
        """Tells the top bar whether there is anything to sign out of."""
        return JsonResponse({"signed_in": credentials is not None and credentials.has_session(request)})

    if credentials is None:
        return
    reader = BodyReader(_MAX_FORM_BYTES, 64 * _MAX_FORM_BYTES)

    @app.get(SIGN_IN_PATH, include_in_schema=False)
    async def form(request: Request, destination: str = "") -> Response:
        if credentials.has_session(request):
            return _lead_to(destination)
        return sign_in_page(request, destination, refused="refused" in request.query_params)

    # Each post ends in a redirect. A page in its place would be one that Back can show only by posting again.
    @app.post(SIGN_IN_PATH, include_in_schema=False)
    async def sign_in(request: Request) -> Response:
        fields = dict(parse_qsl((await reader.read(request)).decode(errors="replace")))
        destination = fields.get("destination", "")
        if not credentials.is_token(fields.get("token", "").strip()):
            return _lead_to(f"sign-in?{urlencode({'refused': 1, 'destination': destination})}")
        return _with_session(_lead_to(destination), request, credentials.new_session(), SESSION_S)

    @app.post(SIGN_OUT_PATH, include_in_schema=False)
    async def sign_out(request: Request) -> Response:
        return _with_session(_lead_to("sign-in"), request, "", 0)


def _lead_to(destination: str) -> Response:
    # After "./", no destination can name another site.
    return RedirectResponse("./" + quote(destination, safe="/?&=%+"), 303)


def _with_session(response: Response, request: Request, session: str, lasts_s: int) -> Response:
    https = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    # With no path, the browser takes this route's folder, which is right under any proxy's prefix.
    response.set_cookie(cookie_name(request), session, lasts_s, path=None, secure=https, httponly=True)
    return response
