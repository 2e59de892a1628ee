from contextlib import ExitStack, closing


def test_one_store_serves_more_than_a_hundred_connections_at_once(store, name):
    store.wait_seconds = 0
    with ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(closing(store.subscribe(name)))
        assert store.call("PUBLISH", name, "hello") == 150
