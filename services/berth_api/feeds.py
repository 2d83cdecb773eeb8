"""/v1/feeds: durable subscriptions, which subscribers may not make on NATS themselves."""

from litestar import delete, get, put
from litestar.di import NamedDependency
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

from berth.bus.feed import STREAM, Durable
from berth.client.types import Feed, Feeds
from berth_api.backend import Backend


@get("/v1/feeds")
async def list_feeds(backend: NamedDependency[Backend]) -> Feeds:
    """The durable subscriptions to the decision feed."""
    return Feeds([_feed(durable) for durable in await backend.feed_stream().durables()])


@put("/v1/feeds/{name:str}")
async def add_feed(backend: NamedDependency[Backend], name: FromPath[str]) -> Feed:
    """Make a durable subscription. One that exists keeps its place."""
    return _feed(await backend.feed_stream().add_durable(name))


@delete("/v1/feeds/{name:str}", status_code=200)
async def remove_feed(backend: NamedDependency[Backend], name: FromPath[str]) -> Feed:
    """Remove a durable subscription, and answer with it as it was."""
    removed = await backend.feed_stream().remove_durable(name)
    if removed is None:
        raise NotFoundException(f"there is no feed named {name!r}")
    return _feed(removed)


def _feed(durable: Durable) -> Feed:
    return Feed(stream=STREAM, **durable._asdict())


ROUTES = (list_feeds, add_feed, remove_feed)
