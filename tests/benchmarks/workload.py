"""Generated agent histories, and a provider that answers at once."""

import asyncio
import random

import orjson
from aiohttp import web

from tests.support.samples import prose, summary

STEP_TOKENS = 345  # what `steps` makes, on average, by o200k_base
TICK_SECONDS = 0.005
VERBS = ("load", "parse", "write", "check", "merge")
NOUNS = ("order", "user", "ledger", "cache", "route", "token")


def steps(number, seed):
    """Messages as JSON: reads of made-up source files, with a word from the user after every tenth."""
    dice = random.Random(seed)

    def name():
        return f"{dice.choice(VERBS)}_{dice.choice(NOUNS)}_{dice.randrange(2000)}"

    for n in range(number):
        arguments = orjson.dumps({"path": f"src/{dice.choice(NOUNS)}/{name()}.py"}).decode()
        call = {"id": f"call_{n}", "type": "function", "function": {"name": "read_file", "arguments": arguments}}
        code = "\n".join(f"def {name()}(value):\n    # {prose(14, dice.random())}\n    return value" for _ in range(10))
        messages = [
            {"role": "assistant", "content": prose(30, dice.random()), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": code},
        ]
        if n % 10 == 9:
            messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"Now fix {name()}."}]
        yield b",".join(map(orjson.dumps, messages))


def body(pieces=(), task="Tidy the code base.", stream=False):
    opening = orjson.dumps({"model": "m", "stream": stream, "messages": [{"role": "user", "content": task}]})
    return b",".join([opening[:-2], *pieces]) + b"]}"


def in_other_formats(pieces):
    """By API: a path, and the same history for it, as plain turns."""
    texts = ["Tidy the code base.", *(text for each in pieces for text in ("Go on.", each.decode()))]
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    contents = [{"role": ("user", "model")[n % 2], "parts": [{"text": text}]} for n, text in enumerate(texts)]
    in_blocks = [turn | {"content": [{"text": turn["content"]}]} for turn in turns]
    in_blocks[-1]["content"].append({"cachePoint": {"type": "default"}})  # It moves with each call.
    wrapped = orjson.dumps({"anthropic_version": "1", "max_tokens": 1024, "messages": turns})
    return {
        "Messages": ("/v1/messages", orjson.dumps({"model": "m", "max_tokens": 1024, "messages": turns})),
        "Gemini": ("/v1beta/models/m:generateContent", orjson.dumps({"contents": contents})),
        "Ollama": ("/api/chat", orjson.dumps({"model": "m", "stream": False, "messages": turns})),
        "Vertex": ("/v1/projects/p/locations/global/publishers/anthropic/models/m:rawPredict", wrapped),
        "Bedrock": ("/model/m/invoke", wrapped),
        "Converse": ("/model/m/converse", orjson.dumps({"messages": in_blocks})),
    }


async def _answer_another_api(request):
    tokens = len(await request.read()) // 4
    if request.path.endswith("generateContent"):
        candidate = {"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}
        return web.json_response({"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens}})
    if request.path.endswith("/converse"):
        output = {"message": {"role": "assistant", "content": [{"text": "Done."}]}}
        return web.json_response({"output": output, "stopReason": "end_turn", "usage": {"inputTokens": tokens}})
    if request.path == "/api/chat":
        return web.json_response({"message": {"content": "Done."}, "done": True, "prompt_eval_count": tokens})
    message = {"type": "message", "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    return web.json_response(message | {"usage": {"input_tokens": tokens, "output_tokens": 1}})


async def _answer_responses(request):
    """Writes one step's worth of text. The client chooses the ids, so that it need not read the reply."""
    name = (await request.json())["user"]
    text = {"type": "output_text", "text": prose(STEP_TOKENS, name)}
    output = [{"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text]}]
    turn = int(name.rpartition("_")[2])
    usage = {"input_tokens": (turn + 1) * STEP_TOKENS, "output_tokens": STEP_TOKENS}
    return web.json_response({"id": f"resp_{name}", "status": "completed", "output": output, "usage": usage})


async def _answer(request):
    raw = await request.read()
    if b'"stream":true' in raw[:40]:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        try:
            while True:
                await response.write(b'data: {"choices":[{"delta":{"content":"."}}]}\n\n')
                await asyncio.sleep(TICK_SECONDS)
        except ConnectionError:
            return response
    text = summary(1, 1500) if b"<onward_summary_request>" in raw[-4000:] else "Done."
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": len(raw) // 4, "completion_tokens": 1}})


async def start_provider():
    """Its runner and its base URL. A stream from it never ends."""
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", _answer)
    app.router.add_post("/v1/responses", _answer_responses)
    app.router.add_post("/{path:.+}", _answer_another_api)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner, f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
