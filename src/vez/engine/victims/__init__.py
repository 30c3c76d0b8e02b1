"""Choosing whom to evict: `search` has what all policies share, `classic` and `fair` have the two sets of rules."""
