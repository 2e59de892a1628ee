"""Opens the place where runs live: a home folder, and the user's Redis or the home's own."""

import os
from pathlib import Path
from typing import Self
from urllib.parse import quote

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.home import Folder as Folder
from replayflow.pipeline.services.home import home_folder, make_folder, unusable
from replayflow.pipeline.services.redis_server import EmbeddedRedis
from replayflow.pipeline.store.connection import WAIT_SECONDS, Store
from replayflow.pipeline.store.passwords import URL_VARIABLE, redact_forms


def redis_url(given: str | None) -> str | None:
    """The URL of the user's own Redis, from `given` or the environment, or else None.

    `given` may be the environment's URL with its password starred out, as the commands print it. It
    then stands for the real one.
    """
    inherited = os.environ.get(URL_VARIABLE) or None
    return inherited if not given or given == redact_forms(inherited or "") else given


class NoHomeError(InputError):
    """Nothing was ever stored in this home."""


class Workspace:
    """A home folder and an open connection to Redis, which is `store`.

    Without a URL, it keeps the home's embedded Redis up until it is closed. It makes a new home
    only with `create`, so that a mistyped command leaves nothing behind.
    """

    def __init__(
        self, url: str | None = None, home: Folder | None = None, *, create: bool = False
    ) -> None:
        self.home = home_folder(home)
        self.embedded: EmbeddedRedis | None = None
        if (url := redis_url(url)) is not None:
            self.store = Store(url)
            self.store.home = self.home
            return
        if not (create or (self.home / "redis").is_dir()):
            raise NoHomeError(
                f"Nothing is stored in {self.home}. Name another place with --home or --redis."
            )
        try:
            self.embedded = EmbeddedRedis(self.folder("redis"))
        except OSError as error:
            raise unusable(self.home, error) from None
        try:
            self.store = Store.again(self.embedded.url, WAIT_SECONDS, self.embedded.revive)
        except BaseException:
            self.embedded.release()
            raise
        self.store.home, self.store.is_embedded = self.home, True

    @property
    def own_url(self) -> str | None:
        """The URL of the user's own Redis, or None if the embedded one is in use."""
        return self.store.url if self.embedded is None else None

    @property
    def shown_url(self) -> str:
        """The URL of Redis without its password, which the embedded socket does not need."""
        return (
            self.store.shown_url
            if self.embedded is None
            else f"unix://{quote(str(self.embedded.socket))}"
        )

    def folder(self, *parts: str) -> Path:
        """Returns a folder in the home, which it makes if need be."""
        return make_folder(self.home, *parts)

    def close(self) -> None:
        """Closes the connection, and lets go of the embedded Redis if that is in use."""
        self.store.close()
        if self.embedded is not None:
            self.embedded.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
