"""Lists a prefix from start to end, which needs no order of keys and no start key."""

from collections.abc import Callable

from filebell.model.errors import Unavailable
from filebell_connectors.objects.batches import Batch, Fetch, Query
from filebell_connectors.objects.pages import Pages, Seam


def continued(query: Query, batch: Batch) -> Query:
    if batch.token == query.token:
        raise Unavailable("the store sends one page of its listing for ever; check the endpoint")
    return query._replace(token=batch.token)


async def list_in_sequence(
    fetch: Fetch,
    query: Query,
    pages: Pages,
    *,
    first: Batch | None = None,
    observe: Callable[[Batch], None] = lambda batch: None,
) -> None:
    """`first` is the reply to `query`, if it has come already."""
    batch = first or await fetch(query)
    start: Seam = None
    while True:
        observe(batch)
        end = object() if batch.token else None
        await pages.take(batch.keys, batch.rows, start, end)
        if not batch.token:
            return
        start, query = end, continued(query, batch)
        batch = await fetch(query)
