"""Plans the update from the existing servers to those of a manifest.

`diff` pairs the two, and `move_selection` chooses the servers to delete or
move. `order` finds hosts and a safe sequence, which `steps` turns into a
graph.
"""
