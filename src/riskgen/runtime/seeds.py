"""Seeds and keys that depend on names alone, never on order or position."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    return int(fingerprint(*parts)[:15], 16)
