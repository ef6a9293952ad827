"""Sessions that start at once on an expired login spend its single-use refresh token only once."""

import asyncio
import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from worker_pool import Limits, Pool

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
def issuer():
    """A slow server of tokens, whose `spent` has each refresh token that it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))["refresh_token"]
            is_new = sent not in server.spent
            server.spent.append(sent)
            time.sleep(1)
            fresh = {
                "access_token": token(3600),
                "id_token": token(3600),
                "refresh_token": "second",
            }
            self.send_response(200 if is_new else 401)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(fresh if is_new else {}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spent, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["codex", "pi"])
async def test_one_session_refreshes_the_login_for_all(name, make_agent, issuer, home, state_dir):
    agent = make_agent(name, env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": issuer.url})
    if name == "codex":
        config, login = home / ".codex/config.toml", home / ".codex/auth.json"
        config.write_text(
            config.read_text().replace('env_key = "MOCK_KEY"', "requires_openai_auth = true")
        )
        tokens = {
            "id_token": token(-60),
            "access_token": token(-60),
            "refresh_token": "first",
            "account_id": "made-up",
        }
        login.write_text(json.dumps({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}))
    else:
        (home / ".pi/agent/extensions").mkdir()
        (home / ".pi/agent/extensions/mock.ts").write_text(
            PI_PROVIDER.replace("ISSUER", issuer.url)
        )
        login, expired = (
            home / ".pi/agent/auth.json",
            {"access": "old", "refresh": "first", "expires": 0},
        )
        login.write_text(json.dumps({"mock": {"type": "oauth", **expired}}))
    async with Pool(agent, state_dir=state_dir, limits=Limits(shutdown_grace_s=0)) as pool:
        replies = await asyncio.gather(*(pool.session(id).ask("hello") for id in "abc"))
    assert [reply.text for reply in replies] == 3 * ["echo: hello"]
    assert issuer.spent == ["first"] and "second" in login.read_text()
