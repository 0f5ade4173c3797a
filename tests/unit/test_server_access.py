import re
import time
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from starlette.testclient import TestClient

from tensorhop_app.server import create_app, credentials
from tensorhop_app.settings import Settings

TOKEN = "correct-horse"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PAGE = {"Accept": "text/html"}
READS = ["sources", "graph", "detail?model=a", "traces", "traces/1", "findings", "summary", "compare", "status"]
PROTECTED = [f"/api/v1/{route}" for route in [*READS, "stream", "record"]] + ["/", "/traces/1", "/metrics", "/absent"]


@contextmanager
def client(**settings):
    """In this process, so no socket is opened whatever `host` says."""
    with TestClient(create_app(Settings(**settings)), "http://127.0.0.1:7600", follow_redirects=False) as http:
        yield http


@pytest.fixture(scope="module")
def unguarded():
    with client() as http:
        yield http


@pytest.fixture
def guarded():
    with client(token=TOKEN) as http:
        yield http


def answered(http, hosts):
    return [host for host in hosts if http.get("/healthz", headers={"Host": host}).status_code == 200]


LOOPBACK = ["localhost", "LOCALHOST:7600", "127.0.0.1:9999", "[::1]:7600"]
NAMES = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "hop.example:443", "a.pods.example"]
MALFORMED = ["", "evil.example@localhost", "localhost/x", "[::1"]
ADDRESS = ["192.0.2.7:7600"]


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ({}, []),
        ({"token": TOKEN}, []),
        ({"allowed_hosts": ("Hop.example", "*.pods.example")}, NAMES[3:]),
        ({"allowed_hosts": ("*",)}, NAMES + ADDRESS),
        ({"host": "0.0.0.0", "allow_unauthenticated": True}, ADDRESS),
        ({"host": "0.0.0.0", "token": TOKEN}, NAMES + ADDRESS),
        ({"host": "0.0.0.0", "token": TOKEN, "allowed_hosts": ("hop.example",)}, ["hop.example:443", *ADDRESS]),
    ],
)
def test_the_host_header_is_checked(settings, more):
    with client(**settings) as http:
        assert answered(http, LOOPBACK + NAMES + MALFORMED + ADDRESS) == LOOPBACK + more


def test_a_refused_host_is_told_the_remedy(unguarded):
    response = unguarded.get("/api/v1/graph", headers={"Host": "hop.example"})
    assert response.status_code == 403
    assert "'hop.example'" in response.json()["detail"] and "--allowed-host" in response.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "refused"),
    [
        ({}, False),
        ({"Origin": "http://127.0.0.1:7600"}, False),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, False),
        ({"Origin": "http://evil.example"}, True),
        ({"Origin": "http://127.0.0.1:8080"}, True),
        ({"Origin": "null"}, True),
        ({"Sec-Fetch-Site": "same-site"}, True),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, True),
    ],
)
def test_other_sites_cannot_post(unguarded, headers, refused):
    assert unguarded.post("/api/v1/events", content=b"{}", headers=headers).status_code == (403 if refused else 422)


def test_a_proxy_that_rewrites_the_host_is_no_other_site():
    with client(allowed_hosts=("hop.example",)) as http:
        origin = {"Origin": "http://hop.example:8080"}
        assert http.post("/api/v1/events", content=b"{}", headers=origin).status_code == 422
        assert http.post("/api/v1/events", content=b"{}", headers=origin | {"Host": "hop.example"}).status_code == 403


def test_other_sites_can_link_here_but_not_hold_a_stream(unguarded):
    def status(path, destination):
        return unguarded.get(path, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}).status_code

    assert (status("/", "document"), status("/api/v1/stream", "empty"), status("/", "iframe")) == (200, 403, 403)


def test_the_token_guards_all_but_liveness_and_the_sign_in_styles(guarded):
    for wrong in ({}, {"Authorization": "Bearer correct"}, {"Authorization": TOKEN}, {"Authorization": b"Bearer \xe9"}):
        assert {guarded.get(path, headers=wrong).status_code for path in PROTECTED} == {401}
        assert guarded.post("/api/v1/events", content=b"{}", headers=wrong).status_code == 401
    assert guarded.get("/metrics").headers["www-authenticate"].startswith("Bearer")
    assert guarded.get("/metrics", params={"token": TOKEN}).status_code == 401
    assert guarded.get("/healthz").status_code == 200
    assert guarded.get("/metrics", headers=BEARER).status_code == 200
    assert guarded.post("/api/v1/events", content=b"{}", headers=BEARER).status_code == 422


def sign_in(http, address, token=TOKEN):
    form = http.get(address, headers=PAGE)
    assert form.status_code == 401
    action = urljoin(str(form.url), re.search('action="(.*?)"', form.text)[1])
    destination = re.search('name="destination" value="(.*?)"', form.text)[1].replace("&amp;", "&")
    assert http.get(urljoin(str(form.url), re.search('stylesheet" href="(.*?)"', form.text)[1])).status_code == 200
    return http.post(action, data={"token": token, "destination": destination})


def test_signing_in_leads_back_to_the_page_and_opens_only_reads(guarded):
    response = sign_in(guarded, "/traces/ab12?source=a%3A8000&window=60")
    assert response.status_code == 303
    assert str(response.next_request.url) == "http://127.0.0.1:7600/traces/ab12?source=a%3A8000&window=60"
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert guarded.get("/api/v1/graph").status_code == 200
    assert guarded.post("/api/v1/events", content=b"{}").status_code == 401


def test_a_wrong_token_gets_the_form_again_and_no_cookie(guarded):
    refused = sign_in(guarded, "/traces?source=a%3A8000&window=60", token="wrong-é")
    assert refused.status_code == 303 and "wrong" not in refused.headers["location"] and not guarded.cookies
    form = str(refused.next_request.url)
    assert "not this service" in guarded.get(form).text
    assert sign_in(guarded, form).headers["location"] == "./traces?source=a%3A8000&window=60"
    assert guarded.get(form).headers["location"] == "./traces?source=a%3A8000&window=60"


def test_only_a_session_can_be_signed_out_of(guarded, unguarded):
    assert unguarded.get("/api/v1/session").json() == {"signed_in": False}
    assert guarded.get("/api/v1/session", headers=BEARER).json() == {"signed_in": False}
    sign_in(guarded, "/")
    assert guarded.post("/sign-out", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert guarded.get("/api/v1/session").json() == {"signed_in": True}
    assert guarded.post("/sign-out").next_request.url.path == "/sign-in"
    assert guarded.get("/api/v1/graph").status_code == 401


@pytest.mark.parametrize("destination", ["//evil.example", "https://evil.example", "\\\\evil.example", "a\r\nX: y"])
def test_signing_in_never_leads_to_another_site(guarded, destination):
    response = guarded.post("/sign-in", data={"token": TOKEN, "destination": destination})
    assert re.fullmatch(r"\./[\w/.%]+", response.headers["location"])


def test_the_destination_stays_text(guarded):
    form = guarded.get("/sign-in", params={"destination": '"><script>alert(1)</script>'}).text
    assert "&lt;script" in form and "<script" not in form


def test_a_session_outlives_a_restart_but_not_its_week_or_its_token(guarded, monkeypatch):
    sign_in(guarded, "/")
    [(name, value)] = guarded.cookies.items()

    def status(token, cookie):
        with client(token=token) as http:
            return http.get("/metrics", headers={"Cookie": f"{name}={cookie}"}).status_code

    assert (status(TOKEN, value), status("another", value)) == (200, 401)
    assert (status(TOKEN, "9" + value), status(TOKEN, "x.y"), status(TOKEN, "")) == (401, 401, 401)
    now = time.time()
    for seconds, expected in ((-60, 200), (credentials.SESSION_S - 600, 200), (credentials.SESSION_S + 1, 401)):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: now + seconds)
        assert status(TOKEN, value) == expected, seconds


def test_a_damaged_cookie_is_refused(guarded):
    sign_in(guarded, "/")
    [(name, value)] = guarded.cookies.items()
    guarded.cookies.clear()

    def status(cookie):
        return guarded.get("/metrics", headers={"Cookie": f"{name}={cookie}".encode()}).status_code

    ends, signature = value.split(".")
    damaged = [f"{int(ends) + 1}.{signature}", f"é{value}", f"{ends}.é", f".{signature}", f"{ends}.{signature[::-1]}"]
    damaged += [value[:length] for length in range(len(value))]
    assert status(value) == 200
    assert [cookie for cookie in damaged if status(cookie) != 401] == []


def test_under_a_prefix_everything_stays_under_it():
    with client(token=TOKEN, root_path="/tools/hop/") as http:
        assert http.get("/tools/hop?window=60").next_request.url == "http://127.0.0.1:7600/tools/hop/?window=60"
        assert sign_in(http, "/tools/hop/traces/1").next_request.url.path == "/tools/hop/traces/1"
        assert [cookie.path for cookie in http.cookies.jar] == ["/tools/hop"]
        page = http.get("/tools/hop/")
        links = [urljoin(str(page.url), link) for link in re.findall('(?:href|src)="(?!data:|#)(.+?)"', page.text)]
        assert links and all(link.startswith("http://127.0.0.1:7600/tools/hop/") for link in links)
        assert {http.get(link).status_code for link in links} == {200}
        # The mixin and Prometheus may come directly.
        assert http.get("/metrics", headers=BEARER).status_code == 200


def test_an_answer_says_in_which_second_it_was_given(unguarded):
    before = int(time.time())
    assert before <= int(unguarded.get("/api/v1/sources").headers["Tensorhop-Time"]) <= time.time()


def test_every_kind_of_answer_carries_the_security_headers(guarded, monkeypatch, caplog):
    monkeypatch.setattr(guarded.app.state.reader, "sources", lambda *_: 1 / 0)
    responses = [guarded.get(path, headers=BEARER) for path in ("/", "/static/css/app.css", "/docs", "/api/v1/sources")]
    responses += [guarded.get("/", headers=PAGE), guarded.get("/", headers={"Host": "evil.example"})]
    assert [response.status_code for response in responses] == [200, 200, 404, 500, 401, 403]
    for response in responses:
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["cache-control"] in ("no-store", "no-cache")
    assert "ZeroDivisionError" in caplog.text and "ZeroDivisionError" not in responses[3].text


def test_a_static_file_is_sent_again_only_if_it_differs(guarded):
    def get(name, **headers):
        return guarded.get(f"/static/{name}", headers=BEARER | headers)

    styles, script = get("css/app.css"), get("js/theme.js")
    assert "@import" not in styles.text and get("css/theme.css").text in styles.text
    assert styles.headers["content-type"].startswith("text/css") and "javascript" in script.headers["content-type"]
    known = {"if-none-match": styles.headers["etag"]}
    assert [get(name, **known).status_code for name in ("css/app.css", "js/theme.js", "js/no.js")] == [304, 200, 404]
