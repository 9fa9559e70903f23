"""Calling the provider: where a request goes, how it is sent, and what the reply says.

- `address`: the upstream's base URL, and the mapping of a client's path onto it.
- `headers`: which headers cross the proxy, and which of them are credentials.
- `client`: `Upstream`, which sends requests, and `Target`, which is one model at one upstream.
- `reply`: passing a reply on as it arrives, while watching it for errors and usage.
- `errors`: what a provider's error means. It reads the words with `error_text`, and the numbers with `error_numbers`.
- `encodings`: decompressing bodies in bounded memory.
- `transport`, `tcp`, `network`, `signing`: connections, socket options, certificates and proxies, and AWS signatures.
"""
