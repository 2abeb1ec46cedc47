"""From the servers that exist to those that a manifest asks for.

`diff` pairs them. `staying` chooses which of them leave their hosts, `aim`
where the others end, and `sequence` or `exhaustive` an order in which that
can be done one at a time. `ordering` loosens that order into a graph.
"""
