import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from sgfmill import boards, sgf, sgf_moves
from sgfmill.boards import Board as Goban
from torch import nn

import cnnviz as viz
from cnnviz.domains.go.games import _turned
from cnnviz.domains.go.sgf import Game
from cnnviz.domains.go.stones import liberties
from cnnviz.spaces import Board, Position
from nets import SHARED, chain, needs_shared

BOKEGO = Path(__file__).parents[2] / "gallery/bokego.py"


def flooded_liberties(stones, start):
    group, free = [start], set()
    for row, column in group:
        for p in ((row + 1, column), (row - 1, column), (row, column + 1), (row, column - 1)):
            if min(p) >= 0 and max(p) < len(stones) and p not in group:
                group += [p] * bool(stones[p] == stones[start])
                free |= {p} if not stones[p] else set()
    return len(free)


def is_legal(stones):
    return all(flooded_liberties(stones, tuple(p)) for p in np.argwhere(stones))


def policy(side=5):
    module = chain(
        conv=nn.Conv2d(5, 6, 3, padding=1),
        relu=nn.ReLU(),
        head=nn.Conv2d(6, 1, 3, padding=1),
        flat=nn.Flatten(),
    )
    return viz.Model(module, space=Board(side))


def test_liberties_are_a_flood_fills():
    batch = np.random.default_rng(0).integers(-1, 2, (20, 6, 6))
    for stones, counts in zip(batch, liberties(batch), strict=True):
        assert all(counts[*p] == flooded_liberties(stones, tuple(p)) for p in np.argwhere(stones))


def test_any_numbers_become_a_legal_position_that_stays_put():
    space = Board(6)
    valid = space.valid(torch.rand(50, *space.shape) ** 0.5)
    assert torch.equal(space.valid(valid), valid) and valid[:, :2].sum(1).max() == 1
    assert all(is_legal(space.position(each).stones) for each in valid)


def test_a_game_has_its_handicap_captures_and_passes():
    Path("game.sgf").write_text("(;SZ[5]HA[2]AB[ba][bb];W[aa];B[ab];W[];B[ee])")
    first, second, third, passed, last = Game(Path("game.sgf")).positions
    assert first.to_play == -1 and first.stones[:2, 1].tolist() == [1, 1]
    assert (second.stones[0, 0], second.last_move, third.stones[0, 0]) == (-1, (0, 0), 0)
    assert passed.last_move is None and (last.last_move, last.to_play) == ((4, 4), -1)
    assert Board(5).position(Board(5).reader.read("game.sgf#1", (5, 5))).stones[0, 0] == -1
    with pytest.raises(viz.Error, match="is 5x5, not 9x9"):
        Board(9).reader.read("game.sgf", (9, 9))


def test_the_search_comes_near_the_best_of_all_legal_positions():
    model, space = policy(3), Board(3)
    every = (np.reshape(each, (3, 3)) for each in itertools.product((-1, 0, 1), repeat=9))
    stones = torch.tensor(np.stack([each for each in every if is_legal(each)]))
    planes = torch.stack([stones == 1, stones == -1, stones == 0, stones < 2, stones > 2], 1)
    model.module.conv.weight.data[:, 4] = 0  # So that the last move does not count.
    best = model.module[:2](planes.float()).mean((2, 3)).amax(0)
    result = viz.maximize(model, viz.Filter("relu"), raw=True, steps=1000)
    assert torch.isclose(result.scores, best).sum() >= 5
    assert (result.scores > 0.9 * best).all() and (result.scores <= best + 1e-6).all()
    assert all(is_legal(space.position(each).stones) for each in result.inputs)


def test_no_stone_can_go_without_losing_more_than_a_twentieth_of_the_gain():
    model = policy()
    result, full = (
        viz.maximize(model, viz.Class("C4"), steps=n, raw=raw)
        for n, raw in ((400, False), (220, True))
    )
    floor = full.scores_before + 0.95 * (full.scores - full.scores_before)

    def logit(x):
        return model.module(model.space.planes(x[None]))[0, 7].item()

    (x,) = result.inputs
    assert result.units == ["class 7 C4"] and logit(x) == pytest.approx(
        result.scores.item(), abs=1e-6
    )
    assert result.scores >= floor - 1e-5 and x[:2].sum() < full.inputs[0, :2].sum()
    for row, column in x[:2].sum(0).nonzero():
        fewer = x.clone()
        fewer[:, row, column] = 0
        assert logit(fewer) < floor


def test_ones_own_planes_and_the_sgf_that_is_saved():
    def in_atari(position):
        return np.stack([position.stones == 1, position.stones == -1, position.liberties() == 1])

    module = chain(conv=nn.Conv2d(3, 1, 1, bias=False))
    module.conv.weight.data = torch.tensor([-0.1, 0.2, 1]).view(1, 3, 1, 1)
    model = viz.Model(module, space=Board(5, in_atari))
    result = viz.maximize(model, viz.Neuron("conv", 0, at=(0, 0)), steps=300)
    position = model.space.position(result.inputs[0])
    assert position.stones[0, 0] == -1 and position.liberties()[0, 0] == 1
    result.save("out.png")
    board, moves = sgf_moves.get_setup_and_moves(
        sgf.Sgf_game.from_bytes(Path("out.sgf").read_bytes())
    )
    for colour, point in moves:
        board.play(*point, colour)
    assert board.get(4, 0) == "w" and torch.equal(
        model.space.reader.read("out.sgf", (5, 5)), result.inputs[0]
    )


def test_symmetries_take_the_move_along():
    moves = torch.randint(25, (64,))
    x, turned = _turned(nn.functional.one_hot(moves, 25).view(-1, 1, 5, 5).float(), moves)
    assert torch.equal(x.flatten(1).argmax(1), turned) and not torch.equal(turned, moves)


def test_what_cannot_apply_is_refused():
    for options, message in (({"jitter": 2}, "jitter cannot apply"), ({"size": 9}, "one size")):
        with pytest.raises(viz.Error, match=message):
            viz.maximize(policy(), viz.Class(0), **options)
    with pytest.raises(viz.Error, match="planes failed. ZeroDivision"):  # noqa: RUF043
        viz.Model(nn.Conv2d(1, 1, 1), space=Board(5, lambda _: 1 / 0)).layers  # noqa: B018
    assert Board(5).reader.read(Position(np.eye(5, dtype=int)), (5, 5))[0].trace() == 5


def random_game(draw):
    board, text = boards.Board(5), "(;SZ[5]"
    for colour in "bw" * 6:
        row, column = draw.choice([p for p in board.board_points if not board.get(*p)])
        board.play(row, column, colour)
        text += f";{colour.upper()}[{'abcde'[column]}{'edcba'[row]}]"
    return text + ")"


def test_every_command_takes_a_trained_network(cli):
    Path("games").mkdir()
    for number in range(5):
        Path(f"games/{number}.sgf").write_text(random_game(random.Random(number)))
    Path("games/bad.sgf").write_text("not a game")
    status, _, err = cli("train go games --epochs 1 --width 4 --depth 1 -o go.safetensors")
    assert status == 1 and "bad.sgf" in err and "of 12 examples" in err
    Path("games/bad.sgf").unlink()
    for line in (
        "maximize --class C3 --steps 20",
        "activations games/0.sgf#5",
        "attribute games/0.sgf --method all",
        "exemplars games --layer relu1 --filter 0 --steps 20",
        "atlas --data games --filter 0 --steps 20",
    ):
        assert cli(f"{line} -m go.safetensors -o {line.split()[0]}")[0] == 0, line
    assert json.loads(Path("maximize/results.json").read_text())["results"][0]["data"].endswith(
        ".sgf"
    )


@needs_shared
def test_bokego_plays_a_capture_and_can_be_asked_for_a_move():
    model = viz.load(f"{BOKEGO}:model", weights=SHARED / "checkpoints/bokego/policy_19.pt")
    stones = np.zeros((9, 9), int)
    stones[4, 3:5], stones[[3, 3, 5, 5, 4], [3, 4, 3, 4, 2]], stones[[3, 5, 2], [5, 5, 6]] = (
        -1,
        1,
        -1,
    )
    assert viz.activations(model, Position(stones, 1, (2, 6))).predictions[0][0] == "F5"
    result = viz.maximize(model, viz.Class("C3"), quality="draft")
    assert viz.activations(model, result.inputs[0]).predictions[0][0] == "C3"


def test_the_point_of_a_move_stays_empty():
    result = viz.maximize(policy(), viz.Class(), steps=40)
    assert not result.inputs[:, :2].sum(1).flatten(1).diagonal().any()


@pytest.mark.parametrize("charset", ["CA[Shift_JIS]", "CA[ANSI]", "CA[UTF-8]", ""])
@pytest.mark.parametrize(
    ("name", "encoding"), [("表", "shift_jis"), ("許", "big5"), ("é", "latin-1"), ("表", "utf-8")]
)
def test_no_encoding_loses_a_move(charset, name, encoding):
    text = f"(;{charset}PB[{name}]SZ[9]C[{name}];B[cc]C[{name}];W[dd];B[ee])"
    Path("a.sgf").write_bytes(text.encode(encoding))
    game = Game(Path("a.sgf"))
    assert (game.side, game.moves) == (9, [(1, (2, 2)), (-1, (3, 3)), (1, (4, 4))])


@pytest.mark.parametrize(
    "record", ["HA[2];AB[gc][cg];W[dd]", "HA[2]AB[gc][cg]", "AB[gc][cg]", "HA[2];W[dd]"]
)
def test_white_plays_first_after_a_handicap(record):
    Path("a.sgf").write_text(f"(;SZ[9]{record})")
    first = Game(Path("a.sgf")).positions[0]
    assert first.to_play == -1 and np.argwhere(first.stones).tolist() == [[2, 6], [6, 2]]


@pytest.mark.parametrize(
    ("record", "to_play"),
    [("AB[aa][bb][cc]AW[dd]", 1), ("AB[aa][bb]AW[dd]PL[W]", -1), ("PL[B];AB[aa][bb]", 1)],
)
def test_black_plays_first_in_a_problem_unless_it_says_otherwise(record, to_play):
    Path("a.sgf").write_text(f"(;SZ[9]{record})")
    assert Game(Path("a.sgf")).positions[0].to_play == to_play


def test_a_collection_gives_every_game():
    Path("d").mkdir()
    Path("d/a.sgf").write_text("(;SZ[5];B[aa];W[bb])(;SZ[5];B[cc];W[cc])(;SZ[5];B[dd];W[ee])")
    trained = viz.train("go", "d", epochs=1, width=2, depth=1)
    record, space = trained.description.training, trained.space
    assert record["examples"] + record["held_out"] == 4 and "game 2" in trained.problems[0]
    assert [item.name for item in space.reader.items_at(Path("d"))][-2:] == [
        "a.sgf#3:1",
        "a.sgf#3:2",
    ]
    assert space.position(space.reader.read("d/a.sgf#3:1", (5, 5))).last_move == (3, 3)


def can_play(position, row, column):
    board = Goban(len(position.stones))
    board.board = [
        [{1: "b", -1: "w", 0: None}[n] for n in each] for each in position.stones.tolist()
    ]
    if board.get(row, column):
        return False
    ko = board.play(row, column, "b" if position.to_play == 1 else "w")
    return bool(board.get(row, column)) and (ko is None or ko != position.last_move)


def test_a_move_that_is_asked_for_is_made_legal_and_a_legal_one_changes_nothing():
    space = viz.spaces.Board(4)
    noise = torch.rand(2000, 4, 4, 4) ** torch.tensor([0.7, 0.7, 0.3, 60]).view(4, 1, 1)
    places = torch.randint(16, (2000,))
    noise.flatten(2)[torch.arange(2000), :2, places] = 0
    x = space.valid(noise)
    mended = space.playable(x, places[:, None])
    for before, after, place in zip(x, mended, places.tolist(), strict=True):
        assert can_play(space.position(after), *divmod(place, 4))
        assert torch.equal(before, after) == can_play(space.position(before), *divmod(place, 4))


def test_a_model_that_likes_suicide_is_shown_a_legal_move():
    counter = nn.Conv2d(5, 1, 3, padding=1, bias=False)
    counter.weight.data = torch.eye(5)[1].view(1, 5, 1, 1).repeat(1, 1, 3, 3)
    model = viz.Model(nn.Sequential(counter, nn.Flatten()), space=viz.spaces.Board(5))
    result = viz.maximize(model, viz.Class([0, 12]), quality="draft")
    assert result.scores.tolist() == [2, 7]
    assert can_play(model.space.position(result.inputs[1]), 2, 2)
