"""Play shows a Gymnasium environment's own picture, which the model never reads."""

import base64
import io

from PIL import Image

from training import make_spec, operations
from training.reports.observations import draw_rendering

DICE = """
import gymnasium, numpy

class Dice(gymnasium.Env):
    metadata = {"render_modes": MODES}
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.throws = 0
        return 0, {}

    def step(self, action):
        self.throws += 1
        return int(self.np_random.integers(10**6)), 1.0, self.throws == 3, False, {}

    def render(self):
        self.np_random.random()
        if self.render_mode == "ansi":
            return f"throws: {self.throws}"
        if BROKEN:
            raise ImportError("no pygame")
        return numpy.full((2, 3, 3), [self.throws, 20, 30], dtype="uint8")
"""


def played(tmp_path, modes, broken=False):
    path = tmp_path / f"dice{len(modes)}.py"
    path.write_text(f"MODES = {modes}\nBROKEN = {broken}\n{DICE}")
    game = operations.Game(make_spec({"env.source": f"{path}:Dice"}))
    while not game.is_over:
        game.step('{"action": 0}')
    return operations.view_game(game)


def test_the_picture_follows_the_episode_and_leaves_it_as_it_is(tmp_path):
    drawn = played(tmp_path, ["ansi", "rgb_array"])
    plain = played(tmp_path, [])
    image = Image.open(io.BytesIO(base64.b64decode(drawn.rendering.partition(",")[2])))
    assert image.size == (3, 2) and image.getpixel((2, 1)) == (3, 20, 30)
    assert draw_rendering(drawn.rendering).kind == "image"
    assert plain.rendering is None
    assert drawn.episode.observations == plain.episode.observations


def test_text_stands_in_for_a_picture_that_fails(tmp_path):
    view = played(tmp_path, ["ansi", "rgb_array"], broken=True)
    assert view.rendering == "throws: 3" and view.episode.score == 3
