"""What the tests' own processes run."""

import json
import time

import numpy as np
import tensorflow as tf

from tfadvmeta import cluster
from tfadvmeta.errors import UserError


def split_cpu(count):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


def exchange(devices):
    split_cpu(devices)
    cluster.ROUND_SECONDS = 0.05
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
