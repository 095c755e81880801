"""What the tests' own processes run."""

import ctypes
import json
import os
import resource
import signal
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfadvmeta import cluster, train
from tfadvmeta.errors import UserError
from tfadvmeta.training.loop import Loop


def split_cpu(count):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


def exchange(devices, meeting_folder):
    split_cpu(devices)
    cluster.workers.ROUND_SECONDS = 0.05
    team, calls = cluster.join(), []

    def square(number):
        calls.append([number, tf.add(1.0, 1.0).device[-1]])
        time.sleep(0.03)
        return np.full(2, number**2)

    squares = [[number, value.tolist()] for number, value in team.map(team.on_each_device(lambda: square), range(13))]
    seen = {
        "squares": sorted(squares),
        "calls": calls,
        "names": team.gather("é" * 3000 * team.index),
        "sum": team.sum(tf.constant([1.0, team.index])).numpy().tolist(),
        "chief": team.on_chief(lambda: team.index),
    }
    print(json.dumps(seen))
    # A failure also ends an exchange that a slower worker has yet to leave, so they meet outside the cluster first.
    (meeting_folder / str(team.index)).touch()
    while len(list(meeting_folder.iterdir())) < team.count:
        time.sleep(0.01)
    try:
        with team:
            if team.index == 1:
                raise UserError("photos/a.png: cut short")
            team.gather(None)
    except UserError as error:
        print(error)


def only_join():
    try:
        cluster.join()
    except UserError as error:
        return str(error)


def at_step(step, action):
    """Once, when the run is about to take that step or a later one."""
    real = Loop._step

    def stepping(loop):
        if loop.progress.step + 1 >= step:
            Loop._step = real
            action()
        return real(loop)

    Loop._step = stepping


def training(flags, devices=1, signalled=None):
    """`signalled` is (step, signal), which this process sends to itself."""
    split_cpu(devices)
    if signalled:
        at_step(signalled[0], lambda: os.kill(os.getpid(), signalled[1]))
    return train.main(flags)


def doomed_training(flags, step, moment, chance):
    """Dies by SIGKILL soon after `step`. `chance`, in [0, 1), picks the instant among those of the kind `moment`."""

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def die_after(owner, name, calls):
        real, left = getattr(owner, name), iter(range(calls, -1, -1))
        setattr(owner, name, lambda *arguments: (real(*arguments), next(left) or die())[0])

    arm = {
        "by the clock": lambda: threading.Timer(0.03 * chance, die).start(),
        "inside the archive": lambda: die_after(zipfile._ZipWriteFile, "write", int(100 * chance)),
        "before a rename": lambda: die_after(os, "fsync", int(4 * chance)),
        "after a rename": lambda: die_after(Path, "replace", int(3 * chance)),
    }[moment]
    at_step(step, arm) if step else arm()
    return train.main(flags)


def training_on_a_filling_disk(flags, step, limit):
    """From `step` on, the system refuses to let any file grow past `limit` bytes."""
    at_step(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    return train.main(flags)


def training_without_privileges(flags):
    if os.geteuid() == 0:  # with its capabilities given up, root obeys a file's mode too
        version_3_for_this_process, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3_for_this_process, none) == 0
    return train.main(flags)


def measured_training(flags):
    """Prints the resident megabytes before each step."""
    real, resident = Loop._step, []

    def stepping(loop):
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20)
        return real(loop)

    Loop._step = stepping
    status = train.main(flags)
    print(json.dumps(resident))
    return status
