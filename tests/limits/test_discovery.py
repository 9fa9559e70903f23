"""Discovery against loopback servers that answer as each product does."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from onward.limits.discovery import DiscoveredLimits, OllamaCard, discover_limits


async def ask(routes, model="m", api_path="/v1", hosted=False, fallback=None):
    """What is discovered from a server with these replies, and the requests that it saw."""
    seen = []

    async def answer(request):
        seen.append(f"{request.method} {request.raw_path}")
        if request.method == "POST":
            assert await request.json() == {"model": model}
        reply = routes.get(request.raw_path, fallback)
        return web.Response(status=404) if reply is None else web.json_response(reply)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server, aiohttp.ClientSession() as session:

        async def fetch(method, path, body):
            async with session.request(method, f"http://127.0.0.1:{server.port}{path}", json=body) as reply:
                return await reply.json() if reply.status == 200 else None

        return await discover_limits(fetch, api_path, model, hosted), seen


def listing(**card):
    return {"data": [{"id": "m", **card}]}


@pytest.mark.parametrize(
    ("reply", "total", "limit"),
    [
        (listing(context_length=1_048_576, top_provider={"context_length": 262_000}), 262_000, None),
        (listing(context_length=32_000, top_provider={"context_length": None}), 32_000, None),
        (listing(max_input_tokens=200_000, max_tokens=64_000), None, 200_000),
        (listing(id="m-2411", aliases=["m"], max_context_length=32_768), 32_768, None),
        (listing(context_window=8192), 8192, None),
        (listing(capabilities={"limits": {"max_context_window_tokens": 9000, "max_prompt_tokens": 7000}}), 9000, 7000),
        ([{"id": "other", "context_length": 512}, {"id": "M", "context_length": 4096}], 4096, None),
        ({"models": [{"name": "models/m", "inputTokenLimit": 32_000}]}, None, 32_000),
    ],
)
async def test_a_listing_that_states_the_window_is_the_only_request(reply, total, limit):
    found, seen = await ask({"/api/v1/models": reply}, api_path="/api/v1")
    assert found == DiscoveredLimits(total, limit, source="model listing")
    assert seen == ["GET /api/v1/models"]


@pytest.mark.parametrize(("owner", "source"), [("vllm", "vLLM"), ("sglang", "SGLang")])
async def test_vllm_and_sglang_are_local(owner, source):
    found, _ = await ask({"/v1/models": listing(owned_by=owner, max_model_len=16_384)})
    assert found == DiscoveredLimits(16_384, source=source, is_local=True)


async def test_a_vllm_adapter_has_the_window_of_its_base():
    cards = [{"id": "base", "max_model_len": 8192}, {"id": "m", "owned_by": "vllm", "parent": "base"}]
    found, _ = await ask({"/v1/models": {"data": cards}})
    assert found.total == 8192


async def test_another_models_window_is_not_borrowed():
    found, _ = await ask({"/v1/models": listing(id="other", context_length=4096)})
    assert found == DiscoveredLimits()


PROPS = {"default_generation_settings": {"n_ctx": 2048}, "total_slots": 1}


@pytest.mark.parametrize("meta", [{"n_ctx": 2048, "n_ctx_train": 8192}, {"n_ctx_train": 8192}])
async def test_llama_cpp_gives_its_loaded_window_and_slots_for_any_name_under_a_prefix(meta):
    routes = {"/team/v1/models": listing(owned_by="llamacpp", meta=meta), "/team/props": PROPS}
    found, seen = await ask(routes, "gpt-4o", "/team/v1")
    assert found == DiscoveredLimits(2048, slots=1, source="llama.cpp", is_local=True)
    assert len(seen) == 2


@pytest.mark.parametrize(("props", "total"), [(PROPS, 2048), (None, None)])
async def test_a_llama_cpp_router_is_asked_about_the_model_without_loading_it(props, total):
    routes = {
        "/v1/models": listing(owned_by="llamacpp"),
        "/props": {"role": "router", "default_generation_settings": {"n_ctx": 0}},
        "/props?model=m&autoload=false": props,
    }
    found, _ = await ask(routes)
    assert (found.total, found.is_settled, found.is_local) == (total, total is not None, True)


async def test_ollama_gives_the_window_of_a_loaded_model_and_one_slot():
    found, _ = await ask({"/api/ps": {"models": [{"name": "m:latest", "context_length": 4096}]}}, "library/m")
    assert found == DiscoveredLimits(4096, slots=1, source="Ollama", is_local=True)


@pytest.mark.parametrize(("num_ctx", "total"), [(8192, 8192), (999_999, 131_072), (None, None)])
async def test_before_ollama_loads_a_model_only_its_modelfile_counts(num_ctx, total):
    parameters = f"top_k 20\nnum_ctx     {num_ctx}" if num_ctx else "top_k 20"
    shown = {"parameters": parameters, "model_info": {"llama.context_length": 131_072}}
    found, seen = await ask({"/api/ps": {"models": []}, "/api/show": shown})
    card = OllamaCard(131_072, num_ctx)
    assert found == DiscoveredLimits(total, slots=1, source="Ollama", is_local=True, ollama=card)
    assert "POST /api/chat" not in seen


@pytest.mark.parametrize(("model", "fields"), [("m", {"remote_host": "https://cloud.example"}), ("m:120b-cloud", {})])
async def test_a_model_in_ollamas_cloud_has_its_full_length_and_is_never_loaded(model, fields):
    shown = {"model_info": {"llama.context_length": 131_072}, **fields}
    found, _ = await ask({"/api/ps": {"models": []}, "/api/show": shown}, model)
    assert found == DiscoveredLimits(131_072, source="Ollama")


@pytest.mark.parametrize("total", [4096, None])
@pytest.mark.parametrize("route", ["/api/v1/models", "/api/v0/models"])
async def test_lm_studio_gives_the_loaded_window_and_never_the_ceiling(route, total):
    instances = [{"id": "m:2", "config": {"context_length": total}}] if total else []
    replies = {
        "/api/v1/models": {"models": [{"key": "m", "max_context_length": 262_144, "loaded_instances": instances}]},
        "/api/v0/models": listing(compatibility_type="gguf", max_context_length=262_144, loaded_context_length=total),
    }
    found, _ = await ask({route: replies[route]}, fallback={"error": "Unexpected endpoint or method."})
    assert found == DiscoveredLimits(total, source="LM Studio", is_settled=total is not None, is_local=True)


async def test_litellm_gives_the_smallest_deployment_of_the_model():
    sizes = [("m", 200_000), ("m", 128_000), ("m", None), ("other", 4096)]
    data = [{"model_name": name, "model_info": {"max_input_tokens": size}} for name, size in sizes]
    found, _ = await ask({"/v1/models": listing(), "/model/info": {"data": data}})
    assert found == DiscoveredLimits(input=128_000, source="LiteLLM")


async def test_tgi_gives_both_limits():
    found, _ = await ask({"/info": {"max_total_tokens": 4096, "max_input_tokens": 4000}})
    assert found == DiscoveredLimits(4096, 4000, source="TGI", is_local=True)


async def test_a_hosted_api_is_asked_only_for_models():
    assert await ask({"/v1/models": listing()}, hosted=True) == (DiscoveredLimits(), ["GET /v1/models"])


async def test_anthropic_resolves_an_alias_on_the_models_own_route():
    routes = {"/v1/models": {"data": [], "has_more": False}, "/v1/models/m": {"max_input_tokens": 200_000}}
    found, _ = await ask(routes, hosted=True)
    assert found.input == 200_000


@pytest.mark.parametrize(
    "junk",
    [
        None,
        "ok",
        [1, None, []],
        {"data": "x", "models": 3, "default_generation_settings": []},
        *(listing(max_model_len=size, meta=[], owned_by={}) for size in (0, -1, True, "big", 2**63, None)),
    ],
)
async def test_junk_discovers_nothing_and_draws_no_post(junk):
    found, seen = await ask({}, fallback=junk)
    assert found == DiscoveredLimits()
    assert all(request.startswith("GET") for request in seen)
