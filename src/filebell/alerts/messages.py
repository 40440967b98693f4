"""Sends one message to one address."""

import json
import logging
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import anyio

from filebell.alerts.addresses import NotSent, channel_of, check_address, label, mailboxes
from filebell.alerts.mail import Smtp, send_mail
from filebell.model.errors import ConfigError, Error, describe
from filebell.model.secrets import MASK, redact
from filebell.model.text import printable

if TYPE_CHECKING:
    import ssl

TIMEOUT = 30.0
LONGEST_SUBJECT = 200

NEEDS_SMTP = "a mailto: address needs a mail server; add an [smtp] table with url and from"


async def send_message(
    address: str,
    subject: str,
    message: str,
    smtp: Smtp | None = None,
    *,
    details: Mapping[str, Any] | None = None,
) -> None:
    """Try once. Raises `NotSent`, or `ConfigError` if trying again cannot help.

    A webhook gets `details` too, as further keys of its JSON.
    """
    address = await anyio.to_thread.run_sync(check_address, address, abandon_on_cancel=True)
    if channel_of(address) == "mail" and smtp is None:
        raise ConfigError(NEEDS_SMTP)
    subject = printable(" ".join(redact(subject).split()))[:LONGEST_SUBJECT]
    text = redact(message).encode(errors="backslashreplace").decode()
    try:
        await _send(address, subject, text, smtp, details or {})
    except Exception as error:
        cause = "no answer in time" if isinstance(error, TimeoutError) else describe(error)
        raise NotSent(f"cannot send to {label(address)}: {cause.replace(address, MASK)}") from None


async def _send(
    address: str, subject: str, text: str, smtp: Smtp | None, details: Mapping[str, Any]
) -> None:
    channel = channel_of(address)
    if channel == "mail" and smtp:
        with anyio.fail_after(4 * smtp.timeout):
            await send_mail(smtp, mailboxes(address), subject, text)
    elif channel == "webhook":
        body = {"subject": subject, "message": text, "text": f"{subject}\n{text}", **details}
        with anyio.fail_after(TIMEOUT):
            await _post(address, body)
    else:
        from filebell.alerts.services import notify

        with anyio.fail_after(TIMEOUT):
            await notify(address, subject, text or subject)


async def _post(url: str, body: Mapping[str, Any]) -> None:
    context = await anyio.to_thread.run_sync(prepare_http)
    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": "filebell"}
    async with (
        httpx.AsyncClient(verify=context, timeout=None) as client,
        client.stream("POST", url, content=json.dumps(body), headers=headers) as response,
    ):
        if not response.is_success:
            raise Error(f"it answered with status {response.status_code}")


@cache
def prepare_http() -> "ssl.SSLContext":
    import httpx

    # httpx logs each request's URL, and a webhook's URL is often its secret.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    return httpx.create_ssl_context()
