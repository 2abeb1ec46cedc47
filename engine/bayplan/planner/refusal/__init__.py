"""Why a request is impossible, and what would make it possible."""
