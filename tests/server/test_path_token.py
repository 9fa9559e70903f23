"""The access token in a base URL."""

import threading

from onward.server import path_token


async def test_the_owner_of_a_socket_is_looked_up_off_the_event_loop(monkeypatch):
    threads = []
    monkeypatch.setattr(path_token, "_is_another_user", lambda *_: threads.append(threading.current_thread()))
    path = path_token.token_path_prefix("secret") + "/v1/models"
    scope = {"path": path, "raw_path": path.encode(), "headers": [], "client": ("::1", 1), "server": ("::1", 2)}
    moved = await path_token.move_token_to_header(scope, "secret")
    assert moved["path"] == "/v1/models"
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()
