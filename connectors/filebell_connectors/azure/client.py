"""Single requests through the Blob SDK's pipeline, which signs them and renews tokens."""

import ssl
from collections.abc import Mapping
from io import BytesIO
from typing import Any, Self
from urllib.parse import quote, urlencode

import anyio
from azure.core.exceptions import ClientAuthenticationError
from azure.core.pipeline.transport import AioHttpTransport, HttpRequest
from azure.storage.blob.aio import ContainerClient

from filebell.model.errors import ConfigError
from filebell_connectors.azure.account import Account
from filebell_connectors.objects.failures import Refusal, Remedies
from filebell_connectors.objects.http import Reply, new_session, read_reply
from filebell_connectors.objects.xml import unescaped, value

REMEDIES = Remedies(
    login="check the options connection_string, account_key or sas_token, or the AZURE_* "
    "variables; for a public container set anon=true",
    address="the names of the container and the account",
)
# The first with blocks of any size and with names that XML cannot hold.
_API_VERSION = "2021-12-02"


class BlobClient:
    def __init__(self, container: str, arguments: dict[str, Any]) -> None:
        self._transport = AioHttpTransport()
        settings = {"container_name": container, "transport": self._transport, "retry_total": 0}
        try:
            self._account = Account(**arguments)
            login = self._account.client_arguments()
            make: Any = ContainerClient
            self._sdk = (make.from_connection_string if "conn_str" in login else make)(
                **login, **settings
            )
        except ConfigError:
            raise
        except (ValueError, TypeError) as error:
            raise ConfigError(f"bad Azure settings: {error}; {REMEDIES.login}") from None

    @classmethod
    async def log_in(
        cls, container: str, arguments: dict[str, Any], tls: ssl.SSLContext, connections: int
    ) -> Self:
        client = await anyio.to_thread.run_sync(cls, container, arguments, abandon_on_cancel=True)
        client._transport.session = new_session(tls, connections)
        return client

    def url(self, key: str, query: Mapping[str, str] | None = None) -> str:
        base, _, sas = self._sdk.url.partition("?")
        parameters = "&".join(filter(None, [urlencode(query or {}, quote_via=quote), sas]))
        return f"{base}{'/' if key else ''}{quote(key)}{'?' if parameters else ''}{parameters}"

    async def call(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
        request: Any = HttpRequest(method, url, {"x-ms-version": _API_VERSION, **headers})
        request.headers["Accept-Encoding"] = "identity"
        if method == "PUT":
            request.headers["Content-Length"] = str(len(body))
            request.data = BytesIO(body) if body else None
        try:
            sent = await self._sdk._pipeline.run(
                request, stream=True, connection_timeout=None, read_timeout=None
            )
        except ClientAuthenticationError as error:
            raise Refusal(401, text=str(error)) from None
        reply = await read_reply(sent.http_response.internal_response)
        if reply.status >= 300:
            message = unescaped(value(reply.body.decode(errors="replace"), "Message"))
            code = reply.headers.get("x-ms-error-code", "")
            raise Refusal(reply.status, code, message.partition("\n")[0])
        return reply

    async def aclose(self) -> None:
        await self._transport.close()
        await self._account.close_credential()
