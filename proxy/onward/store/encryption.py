"""Encryption of the conversation text in a store. All that is here is a stored format.

A store is sealed whole or not at all, and `onward_meta` has the mark of its key. Each text is sealed with AES-256-GCM
for its place, which is its kind, its session and what names it there, so it cannot be read in another.
"""

from __future__ import annotations

import base64
import hmac
import json
import secrets

KEY_BYTES, NONCE_BYTES = 32, 12


def generate_key() -> str:
    key = base64.urlsafe_b64encode(secrets.token_bytes(KEY_BYTES)).decode()
    return generate_key() if key.startswith("-") else key  # on a command line it would pass for a flag


class Cipher:
    """Without a key it leaves texts as they are."""

    def __init__(self, key: bytes | None = None) -> None:
        self.key_fingerprint = hmac.digest(key, b"the mark of a store's key", "sha256").hex() if key else ""
        self._cipher = None
        if key:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import

            self._cipher = AESGCM(hmac.digest(key, b"the texts of a store", "sha256"))

    def encrypt(self, text: str, *place: str) -> str:
        if self._cipher is None:
            return text
        nonce, plain = secrets.token_bytes(NONCE_BYTES), text.encode(errors="surrogatepass")
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, plain, json.dumps(place).encode())).decode()

    def decrypt(self, text: str, *place: str) -> str:
        """Raises ValueError."""
        if self._cipher is None:
            return text
        from cryptography.exceptions import InvalidTag

        sealed = base64.b64decode(text)
        try:
            plain = self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], json.dumps(place).encode())
        except InvalidTag:
            raise ValueError("it was not sealed for this place with this key") from None
        return plain.decode(errors="surrogatepass")
