"""Collections of problems: laws, challenges and studies, and BoxingGym's published runs."""

import hashlib
import json


def digest_of(data: object) -> str:
    """The SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
