"""Sessions that start at once on an expired login spend its single-use refresh token only once."""

import asyncio
import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from urllib.request import urlopen

import pytest

from tests.support import confinement
from worker_pool import Limits, Pool

LONG_AGO = "2020-01-01T00:00:00Z"
PI_PROVIDER = """
export default function (pi) {
  pi.registerProvider("mock", {
    oauth: {
      name: "Mock",
      login: async () => { throw new Error("Not here."); },
      getApiKey: (login) => login.access,
      refreshToken: async (login) => {
        const body = JSON.stringify({ refresh_token: login.refresh });
        const response = await fetch("ISSUER", { method: "POST", body });
        if (!response.ok) throw new Error("The token was spent.");
        const { access_token, refresh_token } = await response.json();
        return { access: access_token, refresh: refresh_token, expires: Date.now() + 3600000 };
      },
    },
  });
}
"""


def token(expires_in_s):
    account = {"chatgpt_account_id": "made-up", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(time.time() + expires_in_s), "https://api.openai.com/auth": account}
    return (
        "e30."
        + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        + ".c2ln"
    )


@pytest.fixture
def certificate(tmp_path):
    """A certificate and its key, for the vendors' names at which a CLI insists on refreshing."""
    path, key = tmp_path / "issuer.pem", tmp_path / "issuer.key"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    names = "subjectAltName=DNS:platform.claude.com,DNS:auth.openai.com,DNS:chatgpt.com"
    subprocess.run(
        [*command.split(), "-addext", names, "-out", path, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return path, key


@pytest.fixture
def issuer(certificate, model):
    """A slow server of tokens, whose `spent` has each refresh token that it was sent.

    With its `variables` it is also a CLI's proxy, which forwards only to the mock model.
    """
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with suppress(OSError), tls.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, server)

        def do_GET(self):
            if not self.path.endswith("openid-configuration"):
                return self.answer(404, {})
            names = ("authorization_endpoint", "issuer", "jwks_uri", "token_endpoint")
            return self.answer(200, dict.fromkeys(names, server.url))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"])).decode()
            if self.path.endswith("/responses"):
                with urlopen(f"{model.url}/v1/responses", body.encode()) as response:
                    return self.answer(200, response.read(), "text/event-stream")
            fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
            if not (sent := fields.get("refresh_token")):
                return self.answer(404, {})
            is_new = sent not in server.spent
            server.spent.append(sent)
            time.sleep(1)
            fresh = dict.fromkeys(["access_token", "id_token"], token(3600))
            fresh |= {"refresh_token": "second", "expires_in": 3600, "scope": "user:inference"}
            return self.answer(*((200, fresh) if is_new else (401, {"error": "invalid_grant"})))

        def answer(self, status, body, kind="application/json"):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spent, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.variables = {"HTTPS_PROXY": server.url, "NO_PROXY": "127.0.0.1"}
        server.variables |= dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], certificate[0])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def log_in_codex(make_agent, home, issuer):
    agent = make_agent(
        "codex",
        env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": issuer.url},
        args=["--sandbox", "danger-full-access"],
    )
    replace_in(home / ".codex/config.toml", 'env_key = "MOCK_KEY"', "requires_openai_auth = true")
    tokens = dict.fromkeys(["access_token", "id_token"], token(-60))
    tokens |= {"refresh_token": "first", "account_id": "made-up"}
    return agent, ".codex/auth.json", {"tokens": tokens, "last_refresh": LONG_AGO}


def log_in_pi(make_agent, home, issuer):
    agent = make_agent("pi")
    (home / ".pi/agent/extensions").mkdir()
    (home / ".pi/agent/extensions/mock.ts").write_text(PI_PROVIDER.replace("ISSUER", issuer.url))
    login = {"type": "oauth", "access": "old", "refresh": "first", "expires": 0}
    return agent, ".pi/agent/auth.json", {"mock": login}


def log_in_claude(make_agent, home, issuer):
    agent = make_agent("claude", env=issuer.variables, without=["ANTHROPIC_API_KEY"])
    (home / ".claude").mkdir()
    login = {"accessToken": "old", "refreshToken": "first", "expiresAt": 1}
    login["scopes"] = ["user:inference"]
    return agent, ".claude/.credentials.json", {"claudeAiOauth": login}


def log_in_hermes(make_agent, home, issuer):
    agent = make_agent("hermes", env=issuer.variables)
    replace_in(home / ".hermes/config.yaml", "provider: custom", "provider: openai-codex")
    tokens = {"access_token": token(-60), "refresh_token": "first"}
    providers = {"openai-codex": {"tokens": tokens, "last_refresh": LONG_AGO}}
    return agent, ".hermes/auth.json", {"version": 1, "providers": providers}


def log_in_grok(make_agent, home, issuer):
    env = {"GROK_OIDC_ISSUER": issuer.url, "GROK_OIDC_CLIENT_ID": "mock"}
    agent = make_agent("grok", env=env)
    replace_in(home / ".grok/config.toml", 'env_key = "MOCK_KEY"', "")
    login = {"key": token(-60), "refresh_token": "first", "auth_mode": "oidc", "user_id": "made-up"}
    login |= {"oidc_issuer": issuer.url, "oidc_client_id": "mock"}
    login |= {"create_time": LONG_AGO, "expires_at": LONG_AGO}
    return agent, ".grok/auth.json", {f"{issuer.url}::mock": login}


LOGINS = {
    "claude": log_in_claude,
    "codex": log_in_codex,
    "grok": log_in_grok,
    "hermes": log_in_hermes,
    "pi": log_in_pi,
}


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "namespace") for name in LOGINS), ("claude", "landlock")]
)
async def test_one_session_refreshes_the_login_for_all(
    name, kind, make_agent, issuer, home, state_dir, monkeypatch, tmp_path
):
    confinement.only(kind, monkeypatch, tmp_path)
    agent, place, expired = LOGINS[name](make_agent, home, issuer)
    (home / place).write_text(json.dumps(expired))
    async with Pool(agent, state_dir=state_dir, limits=Limits(shutdown_grace_s=0)) as pool:
        replies = await asyncio.gather(*(pool.session(id).ask("hello") for id in "abc"))
    assert [reply.text or reply.error for reply in replies] == 3 * ["echo: hello"]
    assert issuer.spent == ["first"] and "second" in (home / place).read_text()
