"""The dashboard's address. A home keeps it, so that open pages and links outlive a restart."""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.home import make_folder

HOST = "127.0.0.1"
_FILE = "dashboard.json"


class Address(BaseModel):
    """A port on loopback, and the token that the path of every request must begin with."""

    port: Annotated[int, Field(ge=0, le=65535)] = 0
    token: Annotated[str, Field(pattern=r"^[\w-]{32}$")] = Field(
        default_factory=lambda: secrets.token_urlsafe(24)
    )

    @classmethod
    def of(cls, home: Path) -> Self:
        """The home's address, or a new token if it has none."""
        try:
            return cls.model_validate_json((home / _FILE).read_bytes())
        except (OSError, ValueError):
            return cls()

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/{self.token}/"

    def listen(self, port: int) -> socket.socket:
        """Opens a socket at `port`. For 0 it takes the home's, or else any that is free."""
        with suppress(OSError):
            return socket.create_server((HOST, port or self.port))
        try:
            return socket.create_server((HOST, port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Leave --port out for a free one."
            ) from None

    def keep(self, home: Path) -> None:
        """Stores it for the user alone to read, if the home can be written to."""
        with suppress(OSError, InputError):
            file = os.open(make_folder(home) / _FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            with os.fdopen(file, "w") as stream:
                stream.write(self.model_dump_json())
