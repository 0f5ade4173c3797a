"""The collector's search for the words of a table that have changed."""

from array import array

import pytest

from tensorhop.tap.changes import changed_words


@pytest.mark.parametrize("words", [1, 15, 16, 17, 1365, 8192])
def test_it_finds_each_changed_word_once_and_no_other(words: int) -> None:
    old = array("Q", range(words))
    for places in ([], [0], [words - 1], range(0, words, 7), range(words)):
        new = array("Q", old)
        for place in places:
            new[place] ^= 1 << place % 64
        assert list(changed_words(old.tobytes(), new.tobytes())) == list(places)
