"""The parts of the layer that need CUDA, with a stand-in for PyTorch."""

import sys
import unittest
import weakref
from unittest import mock

with mock.patch.dict(sys.modules, torch=mock.MagicMock()):
    import moe_layer


class Graph(unittest.TestCase):
    def test_a_replay_keeps_the_weights_alive(self) -> None:
        def step() -> None:
            pass

        owner = weakref.ref(step)
        replay = moe_layer.captured(step)
        del step
        replay()
        self.assertIsNotNone(owner())

    def test_steps_run_inside_and_outside_two_windows(self) -> None:
        done: list[object] = []
        with mock.patch.multiple(
            moe_layer,
            make_step=mock.Mock(),
            time_ns=lambda _, steps: done.append(steps),
            subprocess=mock.Mock(run=lambda argv, check: done.append(argv[2])),
        ):
            moe_layer.replay_in_windows("3", "moeprobe")
        self.assertEqual(done, [3, "start", 3, "stop", 3, "start", 3, "stop", 3])
