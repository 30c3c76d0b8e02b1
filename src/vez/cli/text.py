"""Text that came from a cluster or a file, made safe for a terminal."""


def plain(text: str) -> str:
    """With each character that could steer a terminal written out, as in \\x1b."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
