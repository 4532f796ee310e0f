import pytest

from hf_fairda import FairDAError
from hf_fairda.data.prompts import class_prompts

NAMES = ["apple_scab", "corn_rust", "7"]
EXPECTED = [["dark spots, on a leaf", "scab"], ["a leaf with corn rust"], ["seven"]]
FILES = {
    "a.csv": 'class,prompt\napple_scab,"dark spots, on a leaf"\napple_scab,scab\n*,a leaf with {}\n7,seven\n',
    "b.csv": "My notes\n\nDescription;Label\ndark spots, on a leaf;Apple Scab\nscab;APPLE-SCAB\n;\n"
    "a leaf with {};corn rust\nseven;7.0\n",
    "c.tsv": "apple_scab\tdark spots, on a leaf\napple_scab\tscab\n*\ta leaf with {}\n7\tseven\n",
    "d.txt": "apple_scab: dark\xa0spots, on a leaf\napple_scab: scab\n\n*: a leaf with {}\n7: seven\n",
    "e.yaml": "apple scab:\n- dark spots, on a leaf\n- scab\n'*': a leaf with {}\n7: seven\n",
    "f.json": '{"apple_scab": ["dark spots, on a leaf", "scab"], "*": "a leaf with {}", "7": "seven"}',
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_sentences(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], encoding="utf-8-sig")
    assert class_prompts(NAMES, str(tmp_path / name)) == EXPECTED


def test_a_class_without_a_sentence_keeps_the_usual_one():
    assert class_prompts(NAMES, {7: "seven"}) == [["a photo of a apple scab."], ["a photo of a corn rust."], ["seven"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,prompt\naple_scab,spots\n", "Did you mean 'apple_scab'"),
        ("aple_scab: spots\ncorn_rust: rust\n", "Did you mean 'apple_scab'"),
        ("class,prompt\napple_scab,\n", "no sentence"),
        ("class,prompt\n*,a leaf\n", "needs {}"),
        ("class,words,more\napple_scab,spots,x\n", "not clear"),
        ("class,prompt\n", "from one sentence"),
        ("", "from one sentence"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "prompts.csv").write_text(text)
    with pytest.raises(FairDAError, match=message):
        class_prompts(NAMES, str(tmp_path / "prompts.csv"))
