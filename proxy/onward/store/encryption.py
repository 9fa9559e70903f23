"""Encryption of the users' text in a store. Everything here is a stored format.

A store is encrypted either entirely or not at all, and the table `onward_meta` holds a fingerprint of its key. Each
text is encrypted with AES-256-GCM. Its *context* (its kind, its session and its name within the session) is the
associated data, so a text that is copied to another row cannot be decrypted there.
"""

from __future__ import annotations

import base64
import hmac
import json
import secrets

KEY_BYTES = 32
NONCE_BYTES = 12

# The configured key is never used directly. Two values are derived from it, by HMAC with these labels.
_FINGERPRINT_LABEL = b"the mark of a store's key"
_TEXT_KEY_LABEL = b"the texts of a store"


def generate_key() -> str:
    """Return a new random key, in URL-safe base64."""
    while True:
        key = base64.urlsafe_b64encode(secrets.token_bytes(KEY_BYTES)).decode()
        if not key.startswith("-"):  # On a command line, such a key would be taken for a flag.
            return key


class Cipher:
    """Encrypts and decrypts stored text. Without a key, it leaves text as it is.

    Attributes:
        key_fingerprint: A value that identifies the key without revealing it. It is empty if there is no key.
    """

    def __init__(self, key: bytes | None = None) -> None:
        self.key_fingerprint = ""
        self._aes = None
        if key:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # It is slow to import.

            self.key_fingerprint = hmac.digest(key, _FINGERPRINT_LABEL, "sha256").hex()
            self._aes = AESGCM(hmac.digest(key, _TEXT_KEY_LABEL, "sha256"))

    def encrypt(self, text: str, *context: str) -> str:
        """Return a random nonce followed by the ciphertext, in base64."""
        if self._aes is None:
            return text
        nonce = secrets.token_bytes(NONCE_BYTES)
        ciphertext = self._aes.encrypt(nonce, text.encode(errors="surrogatepass"), _associated_data(context))
        return base64.b64encode(nonce + ciphertext).decode()

    def decrypt(self, text: str, *context: str) -> str:
        """Reverse `encrypt`. Raises `ValueError` if the text is damaged, or if the key or the context is different."""
        if self._aes is None:
            return text
        from cryptography.exceptions import InvalidTag

        data = base64.b64decode(text)
        try:
            plaintext = self._aes.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], _associated_data(context))
        except InvalidTag:
            raise ValueError("the text was not encrypted for this context with this key") from None
        return plaintext.decode(errors="surrogatepass")


def _associated_data(context: tuple[str, ...]) -> bytes:
    return json.dumps(context).encode()
