"""One vector environment whose batches are stepped side by side, each in a process of its own.

Workers are fresh interpreters. A fork would inherit threads and GL contexts, and `multiprocessing`'s
spawn would run the user's script again. Gymnasium's AsyncVectorEnv takes a process per environment.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe
from operator import itemgetter
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gpil_data.episodes import map_leaves
from gpil_data.errors import GpilError, blamed
from gpil_data.layout import Observations
from gpil_rl.envs.gym_api import success_flags

# Builds that many environments, which do not reset by themselves.
MakeBatch = Callable[[int], VectorEnv]


class Worker:
    """An object that lives in another process. `variables` are defaults for that process's environment."""

    def __init__(
        self, make: Callable[[], Any], variables: dict[str, str] | None = None, quiet: bool = False
    ) -> None:
        try:
            recipe = cloudpickle.dumps(make)
        except TypeError as error:
            raise pickle.PicklingError(str(error)) from error
        defaults, output = (
            {"OMP_NUM_THREADS": "1", **(variables or {})},
            subprocess.DEVNULL if quiet else None,
        )
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**defaults, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the run, which finishes its round before it stops
            )
        self.send(recipe)

    def call(self, method: str, **arguments: Any) -> Any:
        self.send((method, arguments))
        return self.receive()

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say why
            self.pipe.send(message)

    def receive(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise GpilError(
                f"a process of the environment died with exit status {self.process.wait()}; "
                "--threads 1 keeps the environment in the main process"
            ) from None
        if isinstance(answer, GpilError):
            raise answer
        return answer

    def close(self) -> None:
        self.pipe.close()
        try:
            self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def serve(pipe: Connection) -> None:
    """Answer calls until the pipe closes, which it also does when the run is killed."""
    with contextlib.suppress(EOFError, ConnectionError):
        recipe = pipe.recv()
        with contextlib.ExitStack() as stack:
            try:
                with blamed():
                    env = stack.enter_context(contextlib.closing(pickle.loads(recipe)()))
                while True:
                    name, arguments = pipe.recv()
                    with blamed():
                        answer = getattr(env, name)(**arguments)
                    pipe.send(answer)
            except GpilError as error:
                pipe.send(error)


def end_with(parent: int) -> None:
    """A worker whose environment hangs never sees the pipe close. This ends it, with all that it started."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(2)  # in which a sound environment closes
    os.killpg(os.getpid(), signal.SIGKILL)


def joined(batches: Sequence[Observations]) -> Observations:
    if isinstance(batches[0], dict):
        return {key: joined([batch[key] for batch in batches]) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map(joined, zip(*batches, strict=True)))
    return np.concatenate(batches)


class Spread(VectorEnv):
    """Gives the same steps as `make(count)`. This process takes the first batch. Infos hold only success."""

    def __init__(self, make: MakeBatch, count: int, processes: int) -> None:
        self.shares = np.array_split(np.arange(count), processes)
        self.workers = [Worker(partial(make, len(share))) for share in self.shares[1:]]
        self.own = own = make(len(self.shares[0]))
        self.num_envs, self.metadata = count, own.metadata
        self.single_observation_space = own.single_observation_space
        self.single_action_space = own.single_action_space
        self.observation_space = batch_space(own.single_observation_space, count)
        self.action_space = batch_space(own.single_action_space, count)
        self.latest: dict[int, Observations] = {}

    def _call(self, name: str, arguments: dict[int, dict[str, Any]]) -> list[Any]:
        """Call a method of the batches with these numbers, all at once."""
        asked = {number: self.workers[number - 1] for number in arguments if number}
        for number, worker in asked.items():
            worker.send((name, arguments[number]))
        answers = [getattr(self.own, name)(**arguments[0])] if 0 in arguments else []
        answers += [worker.receive() for worker in asked.values()]
        self.latest |= {number: answer[0] for number, answer in zip(arguments, answers, strict=True)}
        return answers

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")
        arguments = {
            number: {
                "seed": None if seed is None else seed + int(share[0]),
                "options": None if mask is None else {"reset_mask": mask[share]},
            }
            for number, share in enumerate(self.shares)
            if mask is None or mask[share].any()
        }
        self._call("reset", arguments)
        return joined(list(self.latest.values())), {}

    def step(self, actions: Any) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        divided = (map_leaves(itemgetter(share), actions) for share in self.shares)
        answers = self._call("step", {number: {"actions": each} for number, each in enumerate(divided)})
        obs, rewards, terminated, truncated = (joined([x[column] for x in answers]) for column in range(4))
        info: dict[str, Any] = {}
        for share, answer in zip(self.shares, answers, strict=True):
            if (flags := success_flags(answer[4], (terminated | truncated)[share])) is not None:
                info.setdefault("is_success", np.zeros(self.num_envs, dtype=bool))[share] = flags
        return obs, rewards, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        for worker in self.workers:
            worker.close()
        self.own.close()


if __name__ == "__main__":
    threading.Thread(target=end_with, args=(int(sys.argv[2]),), daemon=True).start()
    serve(Connection(int(sys.argv[1])))
