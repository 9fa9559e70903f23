"""One adapter for each API.

- `chat`: OpenAI's chat completions, which most local servers and gateways also speak.
- `responses`: OpenAI's Responses API. `responses_config` handles its `configuration_update` items.
- `messages`: Anthropic's Messages API, and its variant on Vertex. `bedrock` is its variant on AWS.
- `converse`: Bedrock's Converse. `converse_blocks` reads its blocks, and `turns` has the order that it shares with
  `messages`.
- `gemini`: Google's `generateContent`.
"""
