"""Google's token endpoint, and a credentials file that refers to it."""

from urllib.parse import parse_qsl

from tests.support.fake_server.exchange import ApiError, Call, Json, Reply, Request
from tests.support.fake_server.state import Account, State


def build_credentials_file(account: Account, url: str) -> Json:
    # The only credential type that needs no private key and whose `token_url` google-auth uses.
    # Its audience names no workforce pool, or google-auth would look that pool up at Google.
    return {
        "type": "external_account_authorized_user",
        "audience": "fakeserver",
        "client_id": "fakeserver-client",
        "client_secret": "fakeserver-client-secret",
        "refresh_token": account.google_refresh_token,
        "token_url": f"{url}/token",
    }


def match_request(request: Request) -> Call | None:
    return Call("oauth", "token", request.path, request.headers) if request.path == "/token" else None


def parse_body(call: Call, content: bytes) -> None:
    call.body = dict(parse_qsl(content.decode()))


def handle_call(call: Call, state: State) -> Reply:
    if call.body.get("refresh_token") != state.account.google_refresh_token:
        raise ApiError("Token has been expired or revoked.")
    return Reply(
        200, {"access_token": state.account.google_access_token, "token_type": "Bearer", "expires_in": 3600}
    )


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    return Reply(api_error.status, {"error": "invalid_grant", "error_description": api_error.message})
