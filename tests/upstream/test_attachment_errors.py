"""Errors that refuse an attachment are told from those that only use the same words."""

import json

import pytest

from onward.history.message import AttachmentKind
from onward.upstream.errors import classify_error
from tests.support.shared import shared

IMAGE, PDF, AUDIO, VIDEO = AttachmentKind.IMAGE, AttachmentKind.PDF, AttachmentKind.AUDIO, AttachmentKind.VIDEO
ANY = {IMAGE, PDF, AUDIO, VIDEO}


def complaint_in(message, status=400):
    body = {"error": {"message": message, "type": "invalid_request_error"}}
    return classify_error(status, json.dumps(body).encode()).attachment


@pytest.mark.parametrize(
    ("status", "message", "kinds"),
    [
        (400, "messages.2.content.0.pdf.source.base64.data: A maximum of 100 PDF pages may be provided.", {PDF}),
        (400, "messages.2.content.0.pdf.source.base64.data: The PDF specified is password protected.", {PDF}),
        (400, "The PDF specified was not valid.", {PDF}),
        (400, "Too much media: 140 document pages + 0 images > 100", {PDF, IMAGE}),
        (400, "The document has no pages.", {PDF}),
        (400, "The document contains 1200 pages which exceeds the supported page limit of 1000.", {PDF}),
        (400, "Could not process image", {IMAGE}),
        (400, "Image does not match the provided media type image/png", {IMAGE}),
        (400, "image exceeds 5 MB maximum: 5952916 bytes > 5242880 bytes", {IMAGE}),
        (400, "At least one of the image dimensions exceed max allowed size: 8000 pixels", {IMAGE}),
        (400, "You uploaded an unsupported image. Please make sure your image is below 20 MB in size.", {IMAGE}),
        (400, "The image data you provided does not represent a valid image.", {IMAGE}),
        (400, "Unable to process input image. Please retry or report.", {IMAGE}),
        (400, "Provided image is not valid.", {IMAGE}),
        (400, "Failed to deserialize: unknown variant `image_url`, expected one of `text`, `video`", {IMAGE}),
        (400, "[1210][图片输入格式/解析错误]", {IMAGE}),
        (404, "No endpoints found that support image input", {IMAGE}),
        (500, "image input is not supported - hint: you may need to provide the mmproj", {IMAGE}),
        (400, "The audio is too long: at most 1500 seconds are allowed.", {AUDIO}),
        (400, "The video is corrupted or in an unknown codec.", {VIDEO}),
        (400, "The file you uploaded is badly formatted or corrupted. Please fix the file and try again.", ANY),
        (400, "The file contains too many tokens.", ANY),
        (400, "Unsupported MIME type: application/zip", ANY),
        (400, "Error while downloading https://a.example/cat.png.", ANY),
        (400, "Invalid 'input[3].output[0].file_data': string too long. Expected at most 33554432.", ANY),
        (403, "You do not have permission to access the File 5x7djzns2enz or it may not exist.", ANY),
    ],
)
def test_a_refusal_names_the_kinds_that_it_may_mean(status, message, kinds):
    assert complaint_in(message, status).kinds & ANY == kinds


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Invalid schema for function 'read_file': 'path' is not of type 'object'."),
        (400, "tools.3.name: 'view image' does not match the pattern."),
        (400, "Tool 'image_generation' is not supported with this model."),
        (400, "Unsupported parameter: 'audio' is not supported with this model."),
        (400, "messages.4.content.0.citations.0: Invalid document index."),
        (400, "messages.1: text content blocks must be non-empty"),
        (400, "Invalid value for temperature. See the documentation."),
        (400, "Request contains an invalid argument."),
        (400, "Too many images in request: 120 > 100"),
        (400, "The prompt with its 3 images has 9000 tokens, which exceeds the context length of 8192"),
        (404, "The model gpt-image-9 does not exist or you do not have access to it."),
        (404, "404 page not found"),
        (415, "Unsupported Media Type"),
        (429, "Rate limit reached: at most 50 images per minute"),
        (401, "Invalid key file"),
        (500, "Failed to process the image. Please try again later."),
        (500, "[Errno 24] Too many open files"),
        (500, "Cannot allocate pages: KV cache limit exceeded"),
        (500, "failed to load model: invalid file magic"),
        (400, "Invalid value at 'generation_config.response_mime_type' (text/csv)"),
        (400, "Model does not support the requested response modalities: image,text"),
        (400, "This model does not support audio output."),
        (400, "The model gpt-4-vision-preview has been deprecated, and is no longer supported"),
        (404, "No endpoints found for meta-llama/llama-3.2-11b-vision-instruct."),
        (400, "Invalid request: please refer to the API document for details"),
        (503, "The vision model is overloaded and cannot accept images."),
    ],
)
def test_another_error_refuses_no_attachment(status, message):
    assert complaint_in(message, status) is None


def test_no_error_of_the_corpus_about_tokens_keys_or_load_refuses_an_attachment():
    rows = [json.loads(line) for line in shared("provider-errors.jsonl").read_text(encoding="utf-8").splitlines()]
    rows = [row for row in rows if row["kind"] not in ("payload", "other")]
    assert rows
    for row in rows:
        body = row["body"] if isinstance(row["body"], str) else json.dumps(row["body"])
        assert classify_error(row["status"], body.encode()).attachment is None, row["id"]


def test_the_position_the_names_and_the_limit_are_read():
    assert complaint_in("messages.12.content.1.tool_result.content.0.image: invalid image").position == (12, 1, 0)
    assert complaint_in("Invalid 'input[3].content[2].image_url': not valid base64.").position == (3, 2)
    assert complaint_in("Timeout while downloading https://a.example/b.").names == {"https://a.example/b"}
    assert complaint_in("Unsupported image type image/avif. Expected one of image/png.").names == {"image/avif"}
    assert complaint_in("The image exceeds the maximum of 5 MB.").max_bytes == 5_000_000
