"""Needles in haystacks: the items of a sweep."""
