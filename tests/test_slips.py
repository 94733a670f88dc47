"""Slips that a newcomer makes with a result."""

import pytest

import lensheads as lh


def test_an_unknown_score_lists_the_known_ones(llama):
    atlas, types = lh.atlas(lh.toys.max_digit()), lh.head_types(llama)
    for result, known in [(atlas, "copying"), (types, "previous-token")]:
        with pytest.raises(lh.LensheadsError, match=f"'typo'. Choose from: {known}"):
            result["typo"]
        assert "typo" not in result and result.get("typo") is None
        assert result.get(known) is result[known]


def test_a_page_is_not_saved_under_a_pictures_name(tmp_path):
    page = lh.look(lh.toys.max_digit(), "31415").explore()
    with pytest.raises(lh.LensheadsError, match="A page is HTML"):
        page.save(tmp_path / "page.PNG")
    assert not list(tmp_path.iterdir())
