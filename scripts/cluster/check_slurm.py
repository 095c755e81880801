"""Submits scripts/slurm.sbatch to two nodes, requeues it in mid-run, and compares the weights with one process's.

    sudo .venv/bin/python scripts/cluster/check_slurm.py [further flags of train]

It needs Linux, root, and Debian's iproute2, slurmctld, slurmd, slurm-client and munge. The nodes are network
namespaces, which it makes and deletes, and its Slurm keeps everything in a temporary folder. It neither reads nor
changes the machine's own Slurm. It exits with 1 at the first claim that does not hold.
"""

import re

import tiny_run
from hosts import wait_until
from private_slurm import CPUS_A_NODE, PROGRAMS, PrivateSlurm
from tiny_run import require

CPUS_A_TASK = CPUS_A_NODE // 2
# The job gets whole nodes, so that a step which was not told how many CPUs to take would have them all.
OPTIONS = ["--nodes=2", "--gpus-per-node=0", "--exclusive", f"--cpus-per-task={CPUS_A_TASK}", "--output=job.log"]


def main() -> None:
    with tiny_run.prepared_hosts(__doc__, *PROGRAMS) as hosts:
        run, log = hosts[0].folder / "run", hosts[0].folder / "job.log"
        slurm, script = PrivateSlurm(hosts, tiny_run.environment()), tiny_run.REPOSITORY / "scripts" / "slurm.sbatch"
        job = slurm.run("sbatch", "--parsable", *OPTIONS, str(script), *tiny_run.flags(run.name)).strip()

        def state() -> str:
            return slurm.show("job", job)["JobState"]

        def has_ended() -> bool:
            return state() not in ("PENDING", "RUNNING", "COMPLETING")

        wait_until(lambda: tiny_run.is_under_way(run) or has_ended(), "the first steps", pause=0.25)
        require(not has_ended() and "on 2 workers" in log.read_text(), "two nodes train, as the running job's log says")
        require(slurm.show("step", f"{job}.0")["CPUs"] == str(2 * CPUS_A_TASK), "srun gets --cpus-per-task")

        slurm.run("scontrol", "requeue", job)  # This is also what preemption does.
        wait_until(lambda: state() == "PENDING", "the job to stop", pause=1)
        step = tiny_run.saved_step(run)
        require(f"Stopped at step {step}." in log.read_text(), f"requeued, the workers stop and save at step {step}")

        slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would wait for two minutes.
        wait_until(has_ended, "the job to end", pause=1)
        resumed = re.findall(r"Resuming at step (\d+)", log.read_text()) == [str(step)]
        require(state() == "COMPLETED" and resumed, "Slurm starts the job again, which resumes there and finishes")
        tiny_run.require_the_weights_of_one_process(hosts[0], run)


if __name__ == "__main__":
    main()
