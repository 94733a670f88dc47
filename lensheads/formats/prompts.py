"""One prompt in a file: chat messages as JSON, or plain text."""

from typing import Any

from lensheads.errors import FileError
from lensheads.files import PathLike, read_text
from lensheads.formats.records import is_json
from lensheads.formats.stream import entries_of


def read_prompt_file(path: PathLike) -> str | list[dict[str, Any]]:
    """JSON is a list of messages, one message a line, or {"messages": [...]}. Any other file is
    text, less the last line break, which editors add unasked.
    """
    if not is_json(path):
        prompt: Any = read_text(path).removesuffix("\n")
    else:
        prompt = [entry for _, entry in entries_of(path)]
        chats = [entry for entry in prompt if isinstance(entry, dict) and "messages" in entry]
        if chats and len(prompt) > 1:
            raise FileError(f"{path} holds {len(prompt):,} entries. Give a file with one chat.")
        prompt = chats[0]["messages"] if chats else prompt
        for number, message in enumerate(prompt if isinstance(prompt, list) else [prompt], 1):
            if not (isinstance(message, dict) and {"role", "content"} <= message.keys()):
                raise FileError(f'{path}: message {number} needs a "role" and a "content".')
    if not prompt:
        raise FileError(f"{path} holds no prompt.")
    return prompt
