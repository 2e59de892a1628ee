"""Keeps the passwords in URLs out of everything that is shown or stored."""

import re

# Greedy up to the last @, since people leave an @ or a / in a password unescaped.
_USERINFO = re.compile(r"(?i)\b((?:rediss?|unix|https?)://[^\s:/@]*:)\S*@")
_BARE = re.compile(r"(?i)\b(rediss?://)[^\s:/@]+@")
_QUERY = re.compile(r"(?i)([?&]\w*password=)[^\s&]*")


def redact(text: str) -> str:
    """`text` with the password of every URL in it starred out."""
    return _QUERY.sub(r"\1***", _BARE.sub(r"\1***@", _USERINFO.sub(r"\1***@", text)))
