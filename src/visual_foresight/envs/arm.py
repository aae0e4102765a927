"""A two-joint MuJoCo arm that pushes a puck into a goal, seen by a noisy camera."""

import atexit
import math
import os
import sys
import threading
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from numpy.typing import NDArray

from visual_foresight.core.errors import SettingError

Floats = NDArray[np.floating[Any]]
Observation = dict[str, NDArray[Any]]

SIZE = 96
MAX_STEPS = 120
SUBSTEPS = 10  # of 5 ms each
NOISE = 2.0  # the sensor's standard deviation, in gray levels
# Lengths are in metres, on the table, from the arm's base. They match arm.xml.
LINK = 0.28
TOLERANCE = 0.025  # the goal's radius less the puck's
AREA = (-0.15, 0.22), (0.15, 0.40)  # the corners between which the puck and the goal are placed
GOAL_DISTANCE = 0.14  # the least from the puck, at the start
START_POSES = (-0.5, 2.55), (1.0, 2.75)  # folded clear of the area, so that the pose says nothing of the puck


def tip_position(joints: Floats) -> Floats:
    """Where the arm's tip is on the table, for joint angles of shape (..., 2)."""
    angles = joints.cumsum(-1)
    return np.stack([LINK * np.cos(angles).sum(-1), LINK * np.sin(angles).sum(-1)], -1)


def _wood(size: int) -> NDArray[np.uint8]:
    """Planks with a wavy grain."""
    y, x = np.mgrid[:size, :size] / size
    plank = np.floor(8 * y)
    grain = np.sin(190 * y + 2.5 * np.sin(11 * x + 5 * plank) + np.sin(29 * x + 40 * y))
    shade = 1 + 0.07 * np.sin(2.4 * plank) + 0.07 * grain - 0.14 * (8 * y == plank)
    return np.asarray(shade[..., None] * (185, 150, 108), np.uint8)


@cache
def _model() -> Any:
    """The model that all envs share. Nothing changes it afterwards."""
    model = mujoco.MjModel.from_xml_string(files(__package__).joinpath("arm.xml").read_text())
    model.tex_data[:] = _wood(model.tex_width[0]).ravel()
    return model


def _gl_contexts() -> tuple[Any, Any]:
    # For frames this small, the software renderer's threads cost more than they save.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    headless = sys.platform == "linux" and not os.environ.get("MUJOCO_GL")
    try:
        context = (import_module("mujoco.egl") if headless else mujoco).GLContext(SIZE, SIZE)
        context.make_current()
        return context, mujoco.MjrContext(_model(), mujoco.mjtFontScale.mjFONTSCALE_50)
    except Exception as error:  # each backend fails in its own way
        raise SettingError(
            f"Arm needs OpenGL to render, and could not start it ({error}). On Debian or Ubuntu, run "
            "`apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri`, and leave MUJOCO_GL unset."
        ) from error


class _Renderer:
    """Draws any env's state. It keeps nothing from one frame to the next."""

    def __init__(self) -> None:
        self._gl, self._context = _gl_contexts()
        self._scene, self._options = mujoco.MjvScene(_model(), maxgeom=32), mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def draw(self, data: Any, light: dict[str, Floats]) -> NDArray[np.uint8]:
        self._gl.make_current()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(_model(), data, self._options, None, self._camera, everything, self._scene)
        for name, value in light.items():
            setattr(self._scene.lights[0], name, value)
        pixels, viewport = np.empty((SIZE, SIZE, 3), np.uint8), mujoco.MjrRect(0, 0, SIZE, SIZE)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels[::-1]

    def close(self) -> None:
        self._context.free()
        self._gl.free()


@cache
def _renderer(thread: int) -> _Renderer:
    """A GL context takes much memory and belongs to one thread, so all envs of a thread share one."""
    renderer = _Renderer()
    atexit.register(renderer.close)
    return renderer


class ArmEnv(gym.Env[Any, Floats]):
    """Push the red puck into the green goal. Only the camera shows where they are.

    An observation holds `camera`, a 96x96 RGB frame, and `joints`, the shoulder's and the elbow's angles in radians.
    An action is their velocities, in radians a second, for 50 ms. The reward is 1 when the puck is inside the goal,
    which ends the episode. The puck, the goal, the arm's pose and the lighting are drawn anew for each episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20, "layout": "rgb-last"}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Dict(
            camera=gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8),
            joints=gym.spaces.Box(-np.pi, np.pi, (2,), np.float32),
        )
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self._data = mujoco.MjData(_model())
        self._light: dict[str, Floats] = {}
        self._frame = np.zeros((SIZE, SIZE, 3), np.uint8)
        self._steps_left = 0

    @property
    def positions(self) -> Floats:
        """The true positions of the puck and the goal, of shape (2, 2). A policy does not get them."""
        return np.array([self._data.qpos[2:4], self._data.mocap_pos[0, :2]])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        rng, data = self.np_random, self._data
        joints = rng.uniform(*START_POSES)
        while True:
            puck, goal = rng.uniform(*AREA, (2, 2))
            if math.dist(puck, goal) > GOAL_DISTANCE:
                break
        mujoco.mj_resetData(_model(), data)
        data.qpos[:2], data.qpos[2:4], data.mocap_pos[0, :2] = joints, puck, goal
        colour = rng.uniform(0.9, 1.1) * rng.uniform(0.97, 1.03, 3)
        direction = np.array([*rng.uniform((-0.3, -0.6), (0.3, -0.2)), -1])
        self._light = {"ambient": 0.4 * colour, "diffuse": 0.6 * colour, "dir": direction / np.linalg.norm(direction)}
        self._steps_left = MAX_STEPS
        return self._observe(), {"is_success": False}

    def step(self, action: Floats) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._steps_left:
            raise SettingError("No episode of Arm is running. Call reset() first.")
        if np.shape(action) != (2,) or not np.isfinite(action).all():
            raise SettingError(f"Arm takes two numbers from -1 to 1 as its action, not {action}.")
        self._data.ctrl[:] = np.clip(action, -1, 1)
        mujoco.mj_step(_model(), self._data, SUBSTEPS)
        success = math.dist(*self.positions) < TOLERANCE
        self._steps_left = 0 if success else self._steps_left - 1
        truncated = not (success or self._steps_left)
        return self._observe(), float(success), success, truncated, {"is_success": success}

    def render(self) -> Any:
        """The camera's last frame, if `render_mode` is "rgb_array"."""
        return self._frame.copy() if self.render_mode == "rgb_array" else None

    def _observe(self) -> Observation:
        mujoco.mj_forward(_model(), self._data)  # a step leaves the geoms' poses one substep behind
        clean = _renderer(threading.get_native_id()).draw(self._data, self._light)
        noisy = clean + NOISE * self.np_random.standard_normal(clean.shape, np.float32)
        self._frame = noisy.round().clip(0, 255).astype(np.uint8)
        return {"camera": self._frame.copy(), "joints": self._data.qpos[:2].astype(np.float32)}
