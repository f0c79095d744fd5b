"""Other protocols' conversations, said again as Chat Completions messages and tools.

Each module has `chat_messages`, `chat_tools` and `chat_reply`. Malformed input raises ValueError.
"""
