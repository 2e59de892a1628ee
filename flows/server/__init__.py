"""The home's Prefect server, and the choice between that and a server of the user's.

This package alone may use what Prefect does not document: `database.py` and `__main__.py` in the
server, and `client.py` in an owner. Each such use saves half a second or more, or keeps a secret
out of Prefect's records, or keeps those records true. They are why `pyproject.toml` allows only the
versions of Prefect that the tests have run on.
"""

from replayflow.flows.server.connecting import (
    connected_to,
    embedded_unless_configured,
    users_api_url,
    variables,
)

__all__ = ["connected_to", "embedded_unless_configured", "users_api_url", "variables"]
