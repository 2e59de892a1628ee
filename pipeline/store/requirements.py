"""What a server must offer. Hosted servers and look-alikes of Redis may lack some of it."""

from typing import Any

from redis import exceptions

from replayflow.pipeline.store.clients import ClusterClient, ServerClient
from replayflow.pipeline.store.scripts import Script

NO_SUCH_KEY = "replayflow:nothing"

COMMANDS = (
    *("EVAL", "EVALSHA", "TIME", "PUBLISH", "SUBSCRIBE", "EXISTS", "DEL", "SADD", "SMEMBERS"),
    *("GET", "SET", "APPEND", "STRLEN", "RPUSH", "LPOP", "LINDEX", "LRANGE", "LTRIM"),
    *("HGET", "HMGET", "HGETALL", "HKEYS", "HVALS", "HLEN", "HSTRLEN", "HEXISTS"),
    *("HSET", "HSETNX", "HINCRBY", "HDEL", "XADD", "XRANGE", "XLEN", "XDEL"),
    *("ZADD", "ZREM", "ZCARD", "ZCOUNT", "ZRANGE", "ZSCORE"),
)
"""The commands without which a run would fail sooner or later."""

_OLDEST_VERSION = (7, 0)
_FEATURES = Script(__file__, "features")


def fault_of_server(server: ServerClient, about: dict[str, Any]) -> str | None:
    """Why a server whose `INFO server` is `about` is unfit, if its version or commands show it."""
    version = str(about.get("redis_version", "7.0"))
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        return f"is {version}; 7.0 or later is needed."
    try:
        [described] = server.send([("COMMAND INFO", *COMMANDS)])
    except exceptions.ResponseError:  # It does not say. A missing command is named when it is met.
        return None
    missing = [name for name, found in zip(COMMANDS, described, strict=False) if not found]
    return lacks(", ".join(missing)) if missing else None


def fault_of_scripting(client: ServerClient | ClusterClient) -> str | None:
    """Why the server cannot run our scripts, if it cannot."""
    try:
        client.send([("EVAL", _FEATURES.source, 1, NO_SUCH_KEY)])
    except (exceptions.RedisError, exceptions.RedisClusterException) as error:
        # Any other error, such as an ACL's or a failover's, says nothing about its Lua.
        if type(error) is exceptions.ResponseError and not str(error).startswith("BUSY "):
            return (
                "cannot run Lua scripts that begin with `#!lua`, as Redis 7.0 does and Dragonfly "
                f"does not. Use Redis or Valkey. It answered: {error}"
            )
    return None


def lacks(commands: str) -> str:
    """The rest of a sentence about a server that does not know these commands."""
    return f"lacks {commands}, which replayflow needs. Use a server where that is not disabled."
