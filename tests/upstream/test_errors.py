"""The classifier against the shared corpus, and against wordings that the corpus does not hold."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.upstream.errors import ErrorKind, MediaLimit, ProviderError, classify_error
from tests.support.shared import shared


def classify_message(message, status=400, **fields):
    return classify_error(status, json.dumps({"error": {"message": message, **fields}}).encode())


def test_every_unambiguous_reply_of_the_corpus_is_read_correctly():
    rows = [json.loads(line) for line in shared("provider-errors.jsonl").read_text(encoding="utf-8").splitlines()]
    expected = {}
    found = {}
    for row in (row for row in rows if not row.get("ambiguous")):
        body = row["body"] if isinstance(row["body"], str) else json.dumps(row["body"])
        error = classify_error(row["status"], body.encode())
        fields = ("kind", "limit", "prompt_tokens", "completion_tokens")
        expected[row["id"]] = (*map(row.get, fields), row.get("lower_bound", False))
        found[row["id"]] = (*(getattr(error, field) for field in fields), error.lower_bound)
    assert expected
    assert found == expected


# message, limit, prompt
OVERFLOWS = [
    ("Prompt tokens (9000) exceeds context size (8192)", 8192, 9000),
    (
        "Unable to submit request because the input token count is 32825 but model only supports up to 32768.",
        32768,
        32825,
    ),
    ("Input length 131393 exceeds the maximum allowed input length of 131040 tokens.", 131040, 131393),
    ("Prompt too long: 5152 tokens exceeds max_seq_len 2048 (leave room for output tokens)", 2048, 5152),
    ("too many tokens: size limit exceeded by 19296 tokens. The limit for this model is 132000 tokens.", 132000, None),
    ("Too many tokens: the total number of tokens in the prompt exceeds the limit of 4081.", 4081, None),
    ("number of input tokens (204703) has exceeded max_prompt_tokens (202752) limit.", 202752, 204703),
    ("Your input exceeds this model's context window", None, None),
    ("`inputs` must have less than 4096 tokens. Given: 5000", 4096, 5000),
    ("Requested tokens (2500) exceed context window of 2048", 2048, 2500),
    ("The conversation has 140,512 tokens, but the context window is 131,072 tokens.", 131072, 140512),
    ("Your prompt of 150k tokens does not fit in the 128k context window.", 128000, 150000),
    ("Input is over the 32,768-token limit of llama-3.1-70b (got 40,001).", 32768, 40001),
    ("gpt-4-32k accepts at most 32768 input tokens; you sent 35000.", 32768, 35000),
    ("context length 9000 exceeds the maximum of 8192", 8192, 9000),
    ("Context overflow: limit=8192, actual=9000", 8192, 9000),
    ("This model supports a context of 1M tokens and the request needs 1.2M tokens.", 1000000, 1200000),
    ("Error code: 400 - {'error': {'message': 'prompt is too long: 9000 tokens > 8192 maximum'}}", 8192, 9000),
    ("prompt (7000) + max_tokens (2000) exceeds the context length (8192)", 8192, 7000),
    ("ContextWindowExceededError (400)", None, None),
    ("The model ran out of context. Start a new conversation.", None, None),
    ("Token indices sequence length is longer than the maximum for this model (5000 > 4096)", 4096, 5000),
    ("max_total_tokens (172191) must be less than or equal to max_seq_len (131072)", 131072, 172191),
    ("Total tokens of image and text exceed max message tokens", None, None),
    ("Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)", 4096, 9000),
    ("prompt too long; exceeded max context length by 1200 tokens", None, None),
    ("Input of 40000 tokens is above the 32768 tokens this model supports", 32768, 40000),
    ("Too much input: 40000/32768 tokens", 32768, 40000),
    ("Your 40000-token prompt won't fit the model's 32768-token window", 32768, 40000),
    ("maximum context length (32768) exceeded: 40000 tokens given", 32768, 40000),
    ("Maximum context length of 32768 tokens exceeded (40000 tokens in the prompt)", 32768, 40000),
    ("Chat history is too large, please start a new chat", None, None),
    ("Prompt exceeds the context window of 8192 tokens on the free plan. See billing to upgrade.", 8192, None),
    ("输入长度 140000 超过了模型的最大上下文长度 131072", 131072, 140000),
    ("对话过长，请开启新对话", None, None),
    ("入力が最大コンテキスト長 8192 トークンを超えています", 8192, None),
    ("Die Eingabe (140.000 Tokens) überschreitet die maximale Kontextlänge von 128.000 Tokens.", 128000, 140000),
    ("L'entrée (9 000 jetons) dépasse la longueur maximale du contexte (8 192 jetons).", 8192, 9000),
    ("La entrada supera el límite de contexto de 8192 tokens", 8192, None),
    ("Запрос превышает максимальную длину контекста 8192 токенов", 8192, None),
]


@pytest.mark.parametrize(("message", "limit", "prompt"), OVERFLOWS)
def test_an_overflow_is_recognised_in_other_words_and_any_envelope(message, limit, prompt):
    nested = json.dumps({"error": {"message": message}})
    for error in (
        classify_message(message),
        classify_message(message, 200, code=400),
        classify_message("Provider returned error", 502, metadata={"raw": nested}),
        classify_error(422, json.dumps([{"detail": message}]).encode()),
        classify_error(500, message.encode()),
        classify_error(400, f"<html><style>p {{ max-width: 800 }}</style><p>{message}</p></html>".encode()),
    ):
        assert (error.kind, error.limit, error.prompt_tokens) == (ErrorKind.CONTEXT, limit, prompt)


LOOK_ALIKES = [
    (400, "Too many tokens per day, please wait before trying again.", "rate_limit"),
    (200, "This request exceeds the limit of 30000 tokens per minute", "rate_limit"),
    (429, "Tokens per minute limit exceeded - too many tokens processed.", "rate_limit"),
    (429, "Input token limit exceeded: 50000 > 40000", "rate_limit"),
    (400, "Prompt of 9000 tokens exceeds your 6000 tokens/min allowance", "rate_limit"),
    (400, "每分钟输入 token 超过限制", "rate_limit"),
    (402, "Prompt tokens limit exceeded: 50000 > 20000", "quota"),
    (400, "Your credit balance is too low to access the API.", "quota"),
    (403, "Monthly token limit of 1,000,000 exceeded", "quota"),
    (400, "`max_tokens` is not valid: integer above maximum value, expected <= 32768, but got 65536", "output_limit"),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", "output_limit"),
    (400, "maxOutputTokens value of 100000 but the supported range is from 1 to 65537", "output_limit"),
    (400, "Requested 20000 output tokens, more than the 8192 that this model can write", "output_limit"),
    (400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.", "other"),
    (400, "`max_tokens` must be greater than `thinking.budget_tokens`", "other"),
    (400, "Invalid 'messages[3].tool_calls[0].id': string too long. Expected maximum length 40, got 51.", "other"),
    (400, "Tool description is too long: 2000 characters, maximum 1024", "other"),
    (400, "messages: array length should be between 1 and 2048", "other"),
    (400, "logit_bias has more than 300 tokens", "other"),
    (400, "messages.1: tool_use ids must have length less than 64", "other"),
    (400, "Cached content is too small: input token count 100 is less than the minimum 1024", "other"),
    (400, "Error 400 - {'error': {'message': 'max_tokens is too large: 9000, at most 4096'}}", "output_limit"),
    (500, "CUDA out of memory while allocating the context", "transient"),
    (503, "Server overloaded: too many tokens in queue", "transient"),
    (400, "Unexpected token < in JSON at position 4096", "other"),
    (404, "The model `long-context-128k` does not exist", "other"),
    (400, "API key not valid. Please pass a valid API key.", "auth"),
    (403, "The access token has exceeded its lifetime", "auth"),
    (500, "Post to runner: context deadline exceeded", "transient"),
    (504, "The prompt took too long to process", "transient"),
    (200, "The server had an internal error", "transient"),
]


@pytest.mark.parametrize(("status", "message", "kind"), LOOK_ALIKES)
def test_a_look_alike_teaches_nothing(status, message, kind):
    assert classify_message(message, status) == ProviderError(ErrorKind(kind))


ECHO = "why does it say prompt is too long: 9000 tokens > 8192 maximum context length"


@pytest.mark.parametrize(
    "body",
    [
        {"detail": [{"loc": ["body", "messages", 0, "role"], "msg": "Field required", "input": {"content": ECHO}}]},
        {"error": {"message": "Failed to call a function", "failed_generation": ECHO}},
        {"error": {"message": f"1 validation error: [{{'msg': 'Field required', 'input': {{'content': '{ECHO}'}}}}]"}},
        {"error": {"message": f"Input should be a valid list [type=list_type, input_value='{ECHO}']"}},
        {"error": {"message": f'Could not parse content "{ECHO}" as a part'}},
        {"error": {"message": f"Blocked by our content policy: {ECHO}"}},
        {"error": "Unknown role", "request": {"messages": [{"content": ECHO}]}},
    ],
)
def test_an_echo_of_the_users_words_is_not_the_providers_verdict(body):
    assert classify_error(400, json.dumps(body).encode()) == ProviderError(ErrorKind.OTHER)


def test_an_overflow_is_found_beside_a_large_echo():
    response = {"instructions": "Mind the rate limit. " * 50_000, "error": {"code": "context_length_exceeded"}}
    assert classify_error(200, json.dumps({"response": response}).encode()) == ProviderError(ErrorKind.CONTEXT)


def test_an_overflow_wrapped_as_a_rate_limit_is_still_an_overflow():
    error = classify_message(
        "RateLimitError: maximum context length is 8192 tokens, you sent 9000. Reduce the context size", 429
    )
    assert error == ProviderError(ErrorKind.CONTEXT, 8192, prompt_tokens=9000)


def test_sizes_are_read_from_fields_when_the_sentence_has_none():
    error = classify_message("the request exceeds the available context size", n_prompt_tokens=6031, n_ctx=4096)
    assert error == ProviderError(ErrorKind.CONTEXT, 4096, prompt_tokens=6031)


def test_a_cap_above_the_window_reveals_the_window():
    error = classify_message("max_tokens=40000 cannot be greater than max_model_len=32768")
    assert error == ProviderError(ErrorKind.OUTPUT_LIMIT, 32768, completion_tokens=40000)


def test_a_prompt_that_overflows_alone_is_an_overflow_whatever_the_cap():
    error = classify_message("input length and max_tokens exceed context limit: 9000 + 10000 > 8192")
    assert error == ProviderError(ErrorKind.CONTEXT, 8192, prompt_tokens=9000, completion_tokens=10000)


@pytest.mark.parametrize(
    ("message", "input_only"),
    [
        ("Input tokens exceed the configured limit of 272000 tokens.", True),
        ("The maximum prompt length is 4096 but the request contains 5000 tokens.", True),
        ("The input (5000 tokens) is longer than the context length (4096 tokens).", False),
        ("input length and max_tokens exceed context limit: 4000 + 500 > 4096", False),
    ],
)
def test_an_input_limit_is_told_from_a_window(message, input_only):
    error = classify_message(message)
    assert error.limit
    assert error.input_only is input_only


@pytest.mark.parametrize(
    ("message", "byte_limit"),
    [
        ("Request payload size exceeds the limit: 20971520 bytes.", 20971520),
        ("total message size 2100954 exceeds limit 2097152", 2097152),
        ("Request body of 40 MB is larger than the maximum of 32MB", 32_000_000),
        ("Body exceeded 1.5 MiB limit", 1_572_864),
        ("image exceeds 5 MB maximum: 5952916 bytes > 5242880 bytes", None),
    ],
)
def test_a_byte_limit_is_read_only_for_the_whole_request(message, byte_limit):
    assert classify_message(message) == ProviderError(ErrorKind.PAYLOAD, byte_limit=byte_limit)


def test_a_rejection_of_stream_options_is_marked():
    detail = [{"loc": ["body", "stream_options", "include_usage"], "msg": "Extra inputs are not permitted"}]
    assert classify_message({"detail": detail}, 422).about_stream_options
    assert classify_message("Unknown parameter: 'stream_options'.").about_stream_options
    assert not classify_message("Unknown parameter: 'seed'.", request={"stream_options": {}}).about_stream_options


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, "other"), (401, "auth"), (402, "quota"), (413, "payload"), (429, "rate_limit"), (529, "transient")],
)
@pytest.mark.parametrize("body", [b"", b"\xff\xfe\x00", b"null", b'{"error":'])
def test_without_words_the_status_decides(status, kind, body):
    assert classify_error(status, body) == ProviderError(ErrorKind(kind))


@pytest.mark.parametrize("unit", ["[", "9", "9 ", "<a", "<style>", "&#9", "got 'a ", "the ", "max of ", "\\", "ﷺ"])
def test_a_huge_repetitive_body_is_no_size_error(unit):
    assert classify_error(400, unit.encode() * 1_000_000) == ProviderError(ErrorKind.OTHER)


def test_deep_nesting_is_not_followed():
    assert classify_error(400, b'{"loc":' + b"[" * 1000 + b"]" * 1000 + b"}") == ProviderError(ErrorKind.OTHER)


WORDS = sorted({word for message, _, _ in OVERFLOWS for word in message.split()} | {"MB", "٣", "²", "0", "1.5", "{"})


@settings(deadline=None)
@given(st.integers(100, 599), st.binary() | st.lists(st.sampled_from(WORDS)).map(lambda ws: " ".join(ws).encode()))
def test_any_body_gets_a_verdict_and_only_size_errors_state_a_limit(status, body):
    error = classify_error(status, body)
    assert error.limit is None or error.kind in (ErrorKind.CONTEXT, ErrorKind.OUTPUT_LIMIT)


@pytest.mark.parametrize(
    "body",
    [
        b'{"type": "error", "error": {"type": "api_error", "message": "It  broke."}}',
        b'[{"error": "It broke."}]',
        b'{"type": "response.failed", "response": {"instructions": "Be brief.", "error": {"message": "It broke."}}}',
        b"<html><style>p {}</style><p>It broke.</p></html>",
    ],
)
def test_an_error_carries_the_providers_words(body):
    assert classify_error(500, body).message == "It broke."


@pytest.mark.parametrize(
    "message", ["messages: content length must be greater than 0", "input must be non-empty, with a length above 0"]
)
def test_a_text_that_is_too_short_is_no_overflow(message):
    assert classify_message(message).kind is ErrorKind.OTHER


@pytest.mark.parametrize(
    ("message", "maximum"),
    [
        ("Too much media: 0 document pages + 101 images > 100", 100),
        ("too many images and documents: 120 + 0 > 100", 100),
        ("Too many images in request: 120 > 100", 100),
        ("Too many images in request. Max is 10.", 10),
        ("Too many images in request: 11 images provided, but the model supports a maximum of 10 images.", 10),
        ("request contains 52 images, exceeding the maximum of 50 allowed per request", 50),
        ("At most 5 image(s) may be provided in one prompt. Set `--limit-mm-per-prompt` to increase this limit.", 5),
        ("Exceeded maximum number of images (50) allowed in the request.", 50),
        ("Total number of images exceeds the maximum allowed of 8.", 8),
        ("Too many images provided.  This model supports up to 5 images", 5),
        ("Too many images were provided, we currently limit the number of images per conversation to 30", 30),
        ("Image count 3,601 exceeds limit 3,600 per request.", 3600),
        ("Unable to submit request because it has more than 16 images.", 16),
        ("Exceeded limit on max data-uri per request: 250", 250),
        ("this model only supports one image while more than one image requested", 1),
        ("Too many images in the context: 21 sent, 20 allowed", 20),
        ("Image limit exceeded: 21 images, limit is 20", 20),
        ("A maximum of 20 images is permitted (got 21)", 20),
        ("Error code: 400 - too many input images (max 12)", 12),
        ("请求中的图像过多: 提供了 11 个图像，但模型最多支持 10 个图像。", 10),
        ("输入图片数量超过限制", None),
        ("The number of images exceeds the limit by 2", None),
        ("Too many images.", None),
    ],
)
@pytest.mark.parametrize("status", [200, 400, 413, 500])
def test_a_limit_on_the_number_of_images_is_read(message, maximum, status):
    assert classify_message(message, status) == ProviderError(ErrorKind.PAYLOAD, media_limit=MediaLimit(maximum))


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("Too much media: 95 document pages + 6 images > 100", MediaLimit(100, counts_pages=True)),
        ("A maximum of 100 PDF pages may be provided.", MediaLimit(100, covers_all_images=False, counts_pages=True)),
        ("You can't include more than 5 documents in a request.", MediaLimit(5, covers_all_images=False)),
        ("At most 1 video(s) may be provided in one prompt.", MediaLimit(1, covers_all_images=False)),
        ("Only 4 images per message are supported", MediaLimit(4, covers_all_images=False)),
    ],
)
def test_other_limits_on_attachments_are_told_from_one_on_all_images(message, limit):
    assert classify_message(message).media_limit == limit


@pytest.mark.parametrize(
    "message",
    [
        "messages.8.content.1.image.source.base64: image exceeds 5 MB maximum: 5952916 bytes > 5242880 bytes",
        "At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels",
        "The prompt with its 3 images has 9000 tokens, which exceeds the context length of 8192",
        "The input exceeds the context length of 8192 tokens. It may have too many images.",
        "Rate limit reached: at most 50 images per minute",
        "image_url is only supported by certain models.",
        "This model only accepts requests with at least one image",
        "Image 3 is invalid: only PNG and JPEG are allowed",
        "Gemma 3 images are only supported in user turns",
        "Invalid content type for GPT-4 image input: only base64 is supported",
        "Error code: 400 image input is not supported, the model only accepts text",
        "Number of image placeholders does not match the images: only one for each is allowed",
        "There are too many image requests in the queue",
    ],
)
def test_other_complaints_about_images_state_no_limit_on_their_number(message):
    assert classify_message(message).media_limit is None


@pytest.mark.parametrize(
    "name", ["internalServerException", "modelStreamErrorException", "modelTimeoutException", "InternalFailure"]
)
def test_a_failure_of_bedrocks_model_in_a_stream_is_transient(name):
    assert classify_message("Something happened.", 200, type=name).kind is ErrorKind.TRANSIENT


def test_status_424_is_transient():
    assert classify_message("The request failed while the model ran.", 424).kind is ErrorKind.TRANSIENT


CURRENT_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def quota_details(period, delay):
    return [
        {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel", "quotaValue": "15"}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]


@pytest.mark.parametrize(
    ("message", "details", "expected"),
    [
        (CURRENT_QUOTA, quota_details("Minute", "26s"), ProviderError(ErrorKind.RATE_LIMIT, retry_after=26)),
        (CURRENT_QUOTA, quota_details("Minute", "26s")[:1], ProviderError(ErrorKind.RATE_LIMIT)),
        (CURRENT_QUOTA, quota_details("Minute", "1.5s")[1:], ProviderError(ErrorKind.RATE_LIMIT, retry_after=1.5)),
        (f"{CURRENT_QUOTA}\nPlease retry in 250ms.", [], ProviderError(ErrorKind.RATE_LIMIT, retry_after=0.25)),
        ("Resource has been exhausted (e.g. check quota).", [], ProviderError(ErrorKind.RATE_LIMIT)),
        (CURRENT_QUOTA, quota_details("Day", "26s"), ProviderError(ErrorKind.QUOTA)),
        (f"{CURRENT_QUOTA} Exceeded, limit: 0", quota_details("Minute", "26s"), ProviderError(ErrorKind.QUOTA)),
        (CURRENT_QUOTA, [], ProviderError(ErrorKind.QUOTA)),
    ],
)
def test_a_quota_that_refills_within_a_minute_is_a_rate_limit(message, details, expected):
    body = json.dumps({"error": {"code": 429, "message": message, "details": details}})
    assert classify_error(429, body.encode()) == expected
    assert classify_message(body, 429) == expected  # as a gateway wraps it
