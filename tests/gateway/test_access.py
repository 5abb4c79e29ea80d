import pytest

from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.cli.wiring import build_host
from metamesh_services.gateway.access import is_known_host
from metamesh_services.gateway.keyring import COOKIE, Keyring, login_cookie
from metamesh_services.gateway.settings import GatewaySettings

API = "/api/metacognition"
TASK = {"type": "task", "agent_name": "a", "text": "t"}
TOKEN = "correct horse"


@pytest.mark.parametrize("token", [None, "", " \n"])
async def test_the_api_is_not_served_beyond_loopback_without_a_token(mesh, token):
    # Building a host opens no socket.
    for host in ("0.0.0.0", "::", "", "mesh.example"):
        with pytest.raises(StartError, match="METAMESH_TOKEN"):
            build_host(["gateway"], mesh.settings(host=host, token=token))
    assert build_host(["gateway"], mesh.settings(host="0.0.0.0", token=TOKEN)).is_gateway
    assert not build_host(["selfmodel"], mesh.settings(host="0.0.0.0", token=token)).is_gateway


async def test_the_token_guards_the_api_the_console_and_otlp_but_not_the_probes(mesh, serve):
    client = await serve(token=TOKEN + "\n")
    for headers in ({}, {"authorization": "Bearer wrong"}, {"cookie": f"{COOKIE}={TOKEN}"}):
        for method, path in [
            ("POST", f"{API}/events"),
            ("POST", "/v1/traces"),
            ("GET", f"{API}/agents"),
            ("GET", "/openapi.json"),
        ]:
            answer = await client.request(method, path, json=TASK, headers=headers)
            assert (answer.status_code, answer.json()["error"]["code"]) == (401, "unauthorized")
    assert (await client.get("/")).status_code == 401
    assert (await client.get("/console/%2e%2e/settings.py")).status_code == 404
    assert await mesh.events("task") == []
    assert [(await client.get(path)).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    headers = {"authorization": f"Bearer {TOKEN}", "host": "mesh.example"}
    assert (await client.post(f"{API}/events", json=TASK, headers=headers)).status_code == 202


async def test_a_login_gives_a_cookie_that_scripts_and_other_sites_cannot_use(serve):
    client = await serve(token=TOKEN)
    wrong = await client.post(f"{API}/login", json={"token": "é"})
    assert (wrong.status_code, wrong.headers.get("set-cookie")) == (401, None)
    assert (await client.post(f"{API}/login", json={"token": "x" * 20_000})).status_code == 413
    cookie = (await client.post(f"{API}/login", json={"token": TOKEN})).headers["set-cookie"]
    assert {"httponly", "samesite=strict"} <= set(cookie.lower().split("; "))
    assert "horse" not in cookie
    assert (await client.post(f"{API}/events", json=TASK)).status_code == 202
    other_port = {"sec-fetch-site": "same-site"}
    assert (await client.post(f"{API}/events", json=TASK, headers=other_port)).status_code == 403
    page = await client.get("/")
    assert page.status_code == 200
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


async def test_signing_out_ends_that_login_at_every_replica_and_no_other_login(serve):
    first, second = await serve(token=TOKEN), await serve(token=TOKEN)
    await second.post(f"{API}/login", json={"token": TOKEN})
    cookie = (await first.post(f"{API}/login", json={"token": TOKEN})).cookies[COOKIE]

    async def with_a_copy():
        copy = {"cookie": f"{COOKIE}={cookie}"}
        return [
            (await each.post(f"{API}/events", json=TASK, headers=copy)).status_code
            for each in (first, second)
        ]

    assert await with_a_copy() == [202, 202]
    assert (await first.delete(f"{API}/login")).is_success
    assert await with_a_copy() == [401, 401]
    assert (await second.post(f"{API}/events", json=TASK)).status_code == 202


def test_a_cookie_ends_with_its_time_or_its_token_and_cannot_be_extended():
    cookie = login_cookie(TOKEN.encode(), 1000, "a1")

    def admits(value, token=TOKEN, now=999):
        return Keyring(Settings(token=token), GatewaySettings()).for_cookie(value, now)

    assert admits(cookie)
    assert not admits(cookie, now=1000)
    assert not admits(cookie, token="new")
    assert not any(
        map(admits, [cookie.replace("1000.", "2000."), cookie.replace(".a1.", ".b."), "²", "9" * 5000, ""])
    )


async def test_another_web_page_cannot_drive_a_local_mesh(mesh, serve):
    client = await serve(gateway={"allowed_hosts": ["Mesh.example"]})
    for headers in [
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"host": "other.example", "origin": "http://other.example", "sec-fetch-site": "same-origin"},
    ]:
        assert (await client.post(f"{API}/events", json=TASK, headers=headers)).status_code == 403
    assert await mesh.events("task") == []
    for headers in [
        {"origin": str(client.base_url)},
        {"sec-fetch-site": "same-origin"},
        {"host": "mesh.example"},
    ]:
        assert (await client.post(f"{API}/events", json=TASK, headers=headers)).status_code == 202
    for destination, status in [("document", 200), ("iframe", 403), ("script", 403)]:
        link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": destination}
        assert (await client.get("/", headers=link)).status_code == status


async def test_a_page_that_points_its_own_name_at_loopback_cannot_read_the_metrics(serve):
    client = await serve()
    scrapers = ["localhost:8420", "127.0.0.1", "[::1]:8420", "scorer:8420", "host.docker.internal:8420"]
    pages = ["other.example:8420", "127.0.0.1.example", "internal.example", "["]
    for name in scrapers + pages:
        answer = await client.get("/metrics", headers={"host": name})
        assert (name, answer.status_code) == (name, 200 if name in scrapers else 403)


def test_only_loopback_names_are_known_hosts():
    assert all(is_known_host(host, ()) for host in ["localhost:1", "127.0.0.1", "[::1]:8420", "a.localhost"])
    assert not any(is_known_host(host, ()) for host in ["localhost.example", "127.0.0.1.example", "[", ""])
