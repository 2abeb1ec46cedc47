"""The RPC server: admission, policy and the endpoints."""
