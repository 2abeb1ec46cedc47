"""The RPC methods."""
