"""Asks one node's strategy-agent, with a token got for its public key."""

from pathlib import Path

import msgspec

from berth.client.transport import Transport
from berth.errors import InputError
from berth.files.text import read_text
from berth_strategy_agent.matches import MATCHES_PATH, Matches
from berth_strategy_agent.state import default_folder
from berth_strategy_agent.tokens import PUBLIC_KEY_FILE, TOKEN_PATH, Issued


def fetch_matches(agent: str, public_key: Path | None) -> Matches:
    token = _token(agent, _public_key(public_key))
    return Transport(agent, token=token).ask("GET", MATCHES_PATH, Matches)


def _token(agent: str, public_key: str) -> str:

    # Given no token, it would send BERTH_TOKEN, which is for the api alone.
    transport = Transport(agent, token="none")
    asked = msgspec.json.encode({"public_key": public_key})
    try:
        with transport.open("POST", TOKEN_PATH, {}, body=asked) as reply:
            return msgspec.json.decode(reply.read(), type=Issued).token
    except InputError as error:
        cause = str(error).partition(";")[0]  # What follows is advice on the api's tokens.
        raise InputError(f"{cause}; check --agent and --public-key") from error


def _public_key(path: Path | None) -> str:

    try:
        text = read_text(path or default_folder() / PUBLIC_KEY_FILE)
    except InputError as error:
        raise InputError(f"{error}. --public-key names the agent's {PUBLIC_KEY_FILE}") from error
    if "PRIVATE KEY" in text:
        raise InputError(f"{path}: this is a private key; give the agent's {PUBLIC_KEY_FILE}")
    return text
