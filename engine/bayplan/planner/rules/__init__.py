"""The placement rules, as every search sees them.

A new rule type starts in `rule_types`. The verifier has its own statement of
the rules, and shares no code with this one.
"""
