"""What users give: text, chats, token ids, items and digits, and how each becomes tokens."""
