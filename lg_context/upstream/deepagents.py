"""How deepagents refers to the file into which it has moved or copied a large message."""

import re
from hashlib import sha256
from typing import Any

from lg_context.messages.fields import field, mark

REQUEST_FILE, RESULTS_FOLDER = "lc_evicted_to", "/large_tool_results/"


def file_of(message: Any) -> str | None:
    """The path of the file that holds this message's whole text, if there is one."""
    if isinstance(path := mark(message, REQUEST_FILE), str):
        return path
    call_id, text = field(message, "tool_call_id"), str(field(message, "content"))
    if not isinstance(call_id, str) or RESULTS_FOLDER not in text:
        return None
    # A result may also just mention another's file, so the name must come from its own call's id.
    plain, hashed = re.sub(r"[./\\]", "_", call_id), sha256(call_id.encode(errors="replace"))
    name = f"(?:{re.escape(plain)}|call-{hashed.hexdigest()})"
    found = re.search(rf"[\w/.-]{{0,200}}{RESULTS_FOLDER}{name}(?![\w-])", text)
    return found[0] if found else None
