"""Episodes in threads take turns, and give way only while they wait for a language model.

NumPyro's handlers, the global generators and users' own code are not made for threads. Under one
lock they need not be, and a run's results do not depend on how its episodes overlap.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.is_over = False  # once set, every episode stops at its next step

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Let the others play, and then go on with the global generators as they were."""
        python, numpy = random.getstate(), np.random.get_state()
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
            random.setstate(python)
            np.random.set_state(numpy)
            self.check()

    def check(self) -> None:
        if self.is_over:
            raise KeyboardInterrupt

    def wait_until_idle(self, patience: float) -> None:
        """A thread that is still inside JAX when Python exits can crash it."""
        if self._lock.acquire(timeout=patience):
            self._lock.release()
