"""Turns the blocks of an ACP message that are not text into text, which is all a reply holds."""

from bridge.tail import Row

MAX_ADDRESS_CHARS = 2000
"""A longer address holds the data itself."""


def as_text(block: Row, before: str) -> str:
    """Return what stands for the block, set apart from the text that comes `before` it."""
    resource = block.get("resource") or block
    if isinstance(text := resource.get("text"), str):
        return "\n\n" * bool(before.strip()) + text
    address = resource.get("uri")
    if not isinstance(address, str) or not 0 < len(address) <= MAX_ADDRESS_CHARS:
        kind = str(resource.get("mimeType") or block["type"])[:100]
        address = f"[The agent sent {kind}, which a reply can't hold.]"
    return " " * bool(before[-1:].strip()) + address


def gap_after(block: Row, text: str) -> str:
    """Return what keeps the text that follows a block from running into it."""
    if "text" in (block.get("resource") or ()):
        return "\n\n"
    return " " if text[:1].isalnum() else ""
