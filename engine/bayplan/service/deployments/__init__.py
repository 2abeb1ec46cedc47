"""The calls on a deployment: reserve, apply and scale."""
