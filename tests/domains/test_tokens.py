import csv
import io
import json
import random
from pathlib import Path

import pytest
import torch
from torch import nn

import cnnviz as viz
from cnnviz.domains.text.sentences import read_sentences
from cnnviz.domains.text.space import words_in
from cnnviz.spaces import Tokens

WORDS = ["<pad>", "<unk>", "[CLS]", *(f"w{n}" for n in range(60))]


class Kim(nn.Module):
    """As it is most often written, with two-dimensional convolutions."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), 8, padding_idx=0)
        self.embedding.weight.data[1:3] *= 10  # The markers would win, if they were allowed to.
        self.conv, self.fc = nn.Conv2d(1, 12, (3, 8)), nn.Linear(12, 2)

    def forward(self, indices):
        return self.fc(self.conv(self.embedding(indices)[:, None]).relu().amax((2, 3)))


def kim():
    module = Kim()
    return viz.Model(module, space=Tokens(WORDS, module.embedding, 12))


@pytest.mark.parametrize("takes", ["indices", "vectors"])
def test_a_first_layer_filter_gets_the_exact_best_phrase(takes):
    model = kim()
    module, table = model.module, model.module.embedding.weight.detach()
    if takes == "vectors":
        module.embedding = nn.Identity()
        model = viz.Model(module, space=Tokens(WORDS, table, 12))
    best = (module.conv.weight[:, 0] @ table[3:].T).max(2)
    result = viz.maximize(model, viz.Filter("conv"), diverse=1)
    expected = [" ".join(f"w{index}" for index in row) for row in best.indices.tolist()]
    assert [model.space.text(each) for each in result.inputs] == expected
    torch.testing.assert_close(result.scores, best.values.sum(1) + module.conv.bias)


def test_a_class_gets_several_phrases_of_real_words_with_their_true_scores():
    model = kim()
    result = viz.maximize(model, viz.Class(1))
    phrases = [outcome.details["text"] for outcome in result.outcomes]
    words = [word for phrase in phrases for word in set(phrase.split())]
    assert (
        len(set(phrases)) == 4
        and len(set(words)) >= 0.9 * len(words)
        and set(words) <= set(WORDS[3:])
    )
    indices = torch.stack([model.space.indices(phrase) for phrase in phrases])
    torch.testing.assert_close(result.scores, model.module(indices)[:, 1])
    result.save("out.png")
    assert Path("out.txt").read_text().splitlines() == phrases


def test_the_space_follows_an_embedding_in_training():
    model = kim()
    viz.maximize(model, viz.Class(0), steps=2)
    model.module.embedding.weight.data.mul_(-3)
    found = viz.activations(model, "w1 w2 w3", "fc")
    torch.testing.assert_close(
        found.maps["fc"], model.module(model.space.indices("w1 w2 w3")[None])[0]
    )


@pytest.mark.parametrize("method", ["gradcam", "saliency", "integrated", "occlusion"])
def test_attribution_finds_the_one_word_that_counts(method):
    model = kim()
    module = model.module
    module.embedding.weight.data[:, 0] = torch.eye(len(WORDS))[10]
    for weights in (module.conv.weight, module.conv.bias, module.fc.weight):
        weights.data.zero_()
    module.conv.weight.data[0, 0, 1, 0] = module.fc.weight.data[1, 0] = 1
    assert viz.attribute(model, "w1 w2 w3 w7 w4 w5", 1, method=method).maps[0].argmax() == 3


ROWS = [
    ('Good, "very" good', "pos"),
    ("It is bad", "neg"),
    ("So\x85 good", "pos"),
    ("Très bad", "neg"),
]
QUOTED = [(f'"{text.replace(chr(34), chr(34) * 2)}"', label) for text, label in ROWS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "".join(f"{text}\t{label}\n" for text, label in ROWS)),
        ("a.txt", "\ufeffreview\tmood\r\n\r\n" + "".join(f"{a}\t{b} \r\n" for a, b in ROWS * 2)),
        ("a.tsv", "".join(f"{label}\t{text}\n" for text, label in QUOTED)),
        ("a.csv", "id,text,label\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(QUOTED))),
        ("a.csv", "".join(f"{text};{label};\r\n" for text, label in QUOTED) + ";;\r\n"),
    ],
)
def test_tables_as_people_save_them(name, text):
    Path(name).write_bytes(text.encode())
    assert [(each.text, each.label) for each in read_sentences(Path(name))][:4] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a b,1\nc, d e,0\nf g,1\n", "line 2: it has 3 cells"),
        (b"a b c,1,x\nc d e,0,y\nf g h,1,x\ni j k,0,y\n", "could each be the labels"),
        ("é,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(content, message):
    Path("a.csv").write_bytes(content)
    with pytest.raises(viz.Error, match=message):
        read_sentences(Path("a.csv"))


def test_every_command_takes_a_trained_network(cli):
    lines = (
        f"thing {n} is {word}\t{word == 'good'}\n" for n in range(40) for word in ("good", "bad")
    )
    Path("data.tsv").write_text("".join(lines))
    assert "100.00% of 16" in cli("train text data.tsv --epochs 12 --width 4 -o t.safetensors")[2]
    for line, *more in (
        ["maximize --class True"],
        ["activations", "it is good"],
        ["attribute --method all", "it is good"],
        ["exemplars data.tsv --layer relu2 --filter 0"],
        ["atlas --data data.tsv --filter 0"],
    ):
        assert cli(f"{line} -m t.safetensors -o {line.split()[0]}", *more)[0] == 0, line
    assert "good" in json.loads(Path("maximize/results.json").read_text())["results"][0]["text"]


def test_a_stray_row_does_not_become_a_class():
    Path("a.csv").write_text("".join(f"word {n},{n % 2}\n" for n in range(8)) + "Total,4\n")
    with pytest.raises(viz.Error, match="line 9 is the only one labelled '4'"):
        viz.train("text", "a.csv")


def test_with_four_letters_a_start_that_is_already_the_best_is_not_dead():
    table = torch.cat([torch.zeros(1, 4), torch.eye(4)])
    module = Kim()
    module.embedding, module.conv = nn.Identity(), nn.Conv2d(1, 12, (1, 4))
    model = viz.Model(module, space=Tokens(["<pad>", *"acgt"], table, 8))
    assert set(viz.maximize(model, viz.Filter("conv")).status) == {"ok"}


def test_a_neuron_is_by_default_where_the_words_are():
    model = kim()
    neuron, best = (
        viz.maximize(model, unit("conv", 2), diverse=1) for unit in (viz.Neuron, viz.Filter)
    )
    torch.testing.assert_close(neuron.scores, best.scores)


def read(name, content, **options):
    Path(name).write_text(content)
    return [(each.text, each.label) for each in read_sentences(Path(name), **options)]


@pytest.mark.parametrize(("name", "mark"), [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize("strays", [{3: '"{}'}, {3: '"{}', 6: '"{}'}, {3: '"{}', 6: '{}"'}])
def test_stray_quotes_swallow_no_rows(name, mark, strays):
    rows = [(strays.get(n, "{}").format(f"word {n}"), str(n % 2)) for n in range(9)]
    table = "".join(f"{text}{mark}{label}\n" for text, label in rows)
    if mark == "," and strays.get(6) == '{}"':
        with pytest.raises(viz.Error, match="line 4: a quote opens here and closes on line 7"):
            read(name, table)
    else:
        assert read(name, table) == rows


@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
def test_whatever_the_csv_module_writes_comes_back(mark, order):
    generator = random.Random(0)
    pieces = ["good ", "bad ", ",", ";", "\t", "\n", '"', "很"]
    rows = [(f"a {''.join(generator.choices(pieces, k=8))} z", "ab"[n % 2] * 3) for n in range(200)]
    table = io.StringIO()
    csv.writer(table, delimiter=mark).writerows(row[::order] for row in [("text", "label"), *rows])
    assert read("a.csv", table.getvalue()) == rows


def test_headings_and_options_name_the_columns():
    table = "note,text,stars,label\n" + "a long note of many words,好,1,x\nanother one,坏,2,y\n" * 2
    assert read("a.csv", table)[:2] == [("好", "x"), ("坏", "y")]
    assert read("a.csv", f"Reviews,,,\n{table}") == read("a.csv", table)
    assert read("a.csv", table, text="Note", label=3)[1] == ("another one", "2")
    with pytest.raises(viz.Error, match="no column body"):
        read("a.csv", table, text="body")
    with pytest.raises(viz.Error, match="which column is the text"):
        read("a.csv", "title,story,label\n" + "a b,c d,1\n" * 3)
    sentences = ["I thought it awful, but it was great", "Slow, though fine"]
    for name, head in (("a.txt", []), ("a.csv", ["text"])):
        assert read(name, "\n".join(head + sentences)) == [(each, None) for each in sentences]


def test_a_label_is_one_class_however_it_is_spelt_and_no_file_is_skipped():
    labels = ["pos", "pos", "Pos", "1", "1", "1.0"]
    Path("d").mkdir()
    Path("d/a.csv").write_text("".join(f"word {n},{each}\n" for n, each in enumerate(labels)))
    Path("d/README.txt").write_text("About these, in brief.")
    assert viz.train("text", "d", epochs=1).labels == ["1", "pos"]
    Path("d/b.txt").write_text("one more|pos\n")
    with pytest.raises(viz.Error, match=r"b\.txt, line 1 has no label"):
        viz.train("text", "d")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("दिल दाल", ["दिल", "दाल"]),
        ("நன்றாக جَيِّدٌ", ["நன்றாக", "جَيِّدٌ"]),
        ("iPhone很好。", ["iphone", "很", "好"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("It's 2 café_s!", ["it's", "2", "café_s", "!"]),
    ],
)
def test_words_in_any_script(text, words):
    assert words_in(text) == words == words_in(" ".join(words))
