from contextlib import ExitStack, closing

import pytest

from pipeline.store.connection import Store


def test_one_store_serves_more_than_a_hundred_connections_at_once(store, name):
    store.wait_seconds = 0
    with ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(closing(store.subscribe(name)))
        assert store.call("PUBLISH", name, "hello") == 150


@pytest.mark.parametrize("login", ["me@corp:hush", "u:hush hush", ":hush@/hush"])
def test_an_error_shows_no_part_of_an_awkward_password(login, tmp_path):
    with pytest.raises(ValueError, match="Redis") as raised:
        Store(f"unix://{login}@{tmp_path}/none.sock")
    assert "hush" not in str(raised.value).replace(str(tmp_path), "")
