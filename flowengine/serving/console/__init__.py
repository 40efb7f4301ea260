"""The console: runs, an inbox and chats, for people with only a browser."""
