#!/bin/sh
# Sends one call through a running Onward. The reply's X-Onward-* headers say what Onward did.
#
#   onward serve --upstream openai &
#   OPENAI_API_KEY=... examples/curl.sh gpt-4o-mini
#
# To compact a long history immediately, add: --header 'X-Onward-Compact: now'
set -eu
model=${1:?usage: curl.sh MODEL}

curl --silent --show-error --include --fail-with-body \
  "${OPENAI_BASE_URL:-http://127.0.0.1:8787/v1}/chat/completions" \
  --header "Authorization: Bearer ${OPENAI_API_KEY:-none}" \
  --header 'Content-Type: application/json' \
  --header 'X-Session-Id: curl-example' \
  --data @- <<JSON
{"model": "$model", "messages": [{"role": "user", "content": "Say hello."}]}
JSON
echo
