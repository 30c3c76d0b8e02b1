"""Where requests go, and with which key."""

import os
import re
from dataclasses import dataclass, field

from yarl import URL

from vez.errors import UserError

KEY_VARIABLE = "OPENAI_API_KEY"

_EXAMPLE = "http://localhost:8000"
_PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions", "models": "/v1/models"}
_PAST_THE_BASE = re.compile(r"(/v1(/chat/completions|/completions)?)?/*$")
_MOST_QUOTED = 300


@dataclass(frozen=True)
class Endpoint:
    base: str
    key: str = field(default="", repr=False)

    def url(self, api: str) -> URL:
        return URL(self.base + _PATHS[api], encoded=True)

    def headers(self) -> dict[str, str]:
        authorization = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        # A compressed stream would arrive in lumps, and hide the time of each token.
        return {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "vez", **authorization}

    def quote(self, text: str) -> str:
        """Text from the server, fit for a message. Some servers repeat the key that they refuse."""
        text = " ".join((text.replace(self.key, "[key]") if self.key else text).split())
        return text if len(text) <= _MOST_QUOTED else f"{text[:_MOST_QUOTED]}..."


def at(url: str, key_variable: str | None = None) -> Endpoint:
    """No message repeats the URL or the variable's name, in case a secret was put there."""
    try:
        parsed = URL(url.strip())
        usable = parsed.scheme in ("http", "https") and parsed.host and parsed.port
    except ValueError:
        usable = False
    if not usable:
        raise UserError(f"the URL is not an http or https address; write it like {_EXAMPLE}")
    if parsed.user or parsed.password or parsed.query_string or parsed.fragment:
        raise UserError(f"the URL has a user, a query or a fragment; leave those out, and put a key in {KEY_VARIABLE}")
    key = os.environ.get(key_variable or KEY_VARIABLE, "").strip()
    if key_variable and not key:
        raise UserError("--api-key-env names no variable that is set; export the key, and give the variable's name")
    if not (key.isascii() and key.isprintable()):
        raise UserError("the API key has a line break or a character outside ASCII; export it again")
    return Endpoint(str(parsed.origin()) + _PAST_THE_BASE.sub("", parsed.raw_path), key)
