"""Request bodies and tool definitions as clients spell them. It knows no HTTP, so the library can use it too."""
