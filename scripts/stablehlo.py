"""Times the compiled training step under JAX, for a GPU machine that has no TensorFlow.

    python scripts/stablehlo.py write FOLDER --data_dir=DIR [--tasks=4] [WORKLOAD ...]
    python scripts/stablehlo.py time FOLDER [--baseline=scripts/baseline.py]

`write` needs tfadvmeta. It saves the program that XLA would compile, optimizer included, with a first step's inputs
and loss. `time` needs only JAX. It runs each program on JAX's default device, and refuses one whose loss differs.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from timing import measure
from workloads import WORKLOADS

TRAINING = [name for name, workload in WORKLOADS.items() if workload.command == "train" and not workload.generated]
REPEATS = 10
LOSS_TOLERANCE = 0.02  # a GPU multiplies in fewer bits, and an attack then flips some pixels the other way


def write(name: str, arguments: argparse.Namespace) -> None:
    from tfadvmeta import runtime

    runtime.start()
    import tensorflow as tf

    from tfadvmeta.cli.command import parse
    from tfadvmeta.training.config import TrainConfig
    from tfadvmeta.training.setup.parts import assemble, resolve
    from tfadvmeta.training.step import Stepper

    flags = [*WORKLOADS[name].flags.split(), *arguments.flags.split(), f"--data_dir={arguments.data_dir}"]
    config, _ = resolve(parse(TrainConfig, [*flags, "--run_dir=unused", "--validate_every=0", "--xla=true"]), None)
    parts = assemble(config, None, None)
    stepper = Stepper(parts.objective, parts.trainable, config)
    tasks = [(parts.task(number), np.array([config.seed, number])) for number in range(arguments.tasks)]
    # XLA would drop a loop's length from the parameters, so it is a constant from the start.
    steps = int(tasks[0][0].attack_steps)
    inputs = [tf.constant(array) for array in tf.nest.flatten(tasks)]

    @tf.function(jit_compile=True, autograph=False)
    def step(*arrays: tf.Tensor) -> tf.Tensor:
        group = [(task._replace(attack_steps=steps), seed) for task, seed in tf.nest.pack_sequence_as(tasks, arrays)]
        return stepper.as_one_program(group, config.learning_rate)

    text = step.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
    concrete = step.get_concrete_function(*inputs)
    values = {id(variable.handle): variable for variable in concrete.variables}
    inputs += [values.get(id(captured), captured) for captured in concrete.captured_inputs]
    arrays = [each.numpy() for each in inputs]
    # The plain, uncompiled step is the truth that the program is held to.
    plain = Stepper(parts.objective, parts.trainable, parse(TrainConfig, [*flags, "--xla=false"]))
    loss = plain(tasks, config.learning_rate)["loss/total"]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / f"{name}.mlir").write_text(text)
    np.savez_compressed(arguments.folder / f"{name}.npz", *arrays, loss=loss, tasks=arguments.tasks)
    print(f"Wrote {arguments.folder / name}.mlir and .npz")


def time_program(path: Path, arguments: argparse.Namespace) -> str:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the baseline needs the GPU's memory too
    import jax
    from jax.extend.backend import get_backend

    jax.config.update("jax_enable_x64", True)  # or seeds would be cut to 32 bits
    name, backend, saved = path.stem, get_backend(), dict(np.load(path.with_suffix(".npz")))
    expected, tasks = float(saved.pop("loss")), int(saved.pop("tasks"))
    program = backend.compile_and_load(path.read_text(), backend.devices()[:1])

    def first_step() -> tuple[float, float]:
        # The program updates the weights in place, so each call needs its own.
        inputs = jax.block_until_ready([jax.numpy.array(array) for array in saved.values()])
        started = time.perf_counter()
        outputs = jax.block_until_ready(program.execute(inputs))
        return time.perf_counter() - started, float(outputs[0])

    _, loss = first_step()
    if not abs(loss - expected) <= LOSS_TOLERANCE * expected:
        sys.exit(f"{path}: its loss is {loss:.5g} here, and was {expected:.5g} in TensorFlow")
    own = statistics.median(first_step()[0] for _ in range(REPEATS)) / tasks
    row = f"| `{name}` | {backend.devices()[0].device_kind} | {loss:.4f} | {expected:.4f} | {own:.4f} |"
    if not arguments.baseline:
        return row + " | |"
    device = "cpu" if backend.platform == "cpu" else "cuda"
    theirs = measure(
        [arguments.baseline_python, arguments.baseline, name, f"--steps={REPEATS + 1}", f"--device={device}"]
    )
    return row + f" {theirs['seconds']:.4f} | {theirs['seconds'] / own:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("write", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(TRAINING)}")
    parser.add_argument("--data_dir", default=".", help="write: holds fc100, cifar_fs and mini_imagenet")
    parser.add_argument("--tasks", type=int, default=1, help="write: tasks in one program; times are for one")
    parser.add_argument("--flags", default="", help="write: further flags of train, such as --flags='--width=32'")
    parser.add_argument("--baseline", help="time: the baseline script")
    parser.add_argument("--baseline_python", default=sys.executable, help="time: a Python that can run it")
    arguments = parser.parse_intermixed_args()
    names = arguments.workloads or TRAINING
    if unknown := set(names) - set(TRAINING):
        parser.error(f"no training workload is called {min(unknown)}")
    if arguments.action == "write":
        for name in names:
            write(name, arguments)
        return
    paths = [path for name in names if (path := arguments.folder / f"{name}.mlir").exists()]
    if not paths:
        parser.error(f"{arguments.folder} holds no program; run write first")
    print("| Workload | Device | Loss | TensorFlow's loss | JAX, s | Baseline, s | Ratio |\n" + "|---" * 7 + "|")
    for path in paths:
        print(time_program(path, arguments), flush=True)


if __name__ == "__main__":
    main()
