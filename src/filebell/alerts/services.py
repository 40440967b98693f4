"""Chat and paging services, through Apprise."""

import logging

import anyio
import apprise

from filebell.model.errors import Error

# Apprise logs the URLs that it cannot use, and servers' answers.
logging.getLogger("apprise").propagate = False


def is_known(address: str) -> bool:
    return apprise.Apprise.instantiate(address) is not None


async def notify(address: str, subject: str, text: str) -> None:
    if not await anyio.to_thread.run_sync(_notify, address, subject, text, abandon_on_cancel=True):
        raise Error("the service could not be reached, or refused the message")


def _notify(address: str, subject: str, text: str) -> bool:
    service = apprise.Apprise.instantiate(address)
    if service is None:
        return False
    # Saying that it is plain text makes Apprise escape it for services that take HTML.
    sent = apprise.Apprise(service).notify(text, subject, body_format=apprise.NotifyFormat.TEXT)
    return bool(sent)
