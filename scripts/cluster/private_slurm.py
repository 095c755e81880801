"""Runs a Slurm cluster on made hosts, with a configuration, a munge key and state that only it uses."""

import os
import subprocess
from collections.abc import Mapping

from hosts import ADDRESSES, Host, wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "sinfo")
CPUS_A_NODE = 4  # Slurm is told so, whatever the machine has.
_CONFIGURATION = """\
ClusterName=tfadvmeta
SlurmctldHost=node1({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName={names} NodeAddr={addresses} CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES
"""


class PrivateSlurm:
    """Creating one waits until the nodes are idle. The daemons end when their hosts are removed."""

    def __init__(self, hosts: list[Host], environment: Mapping[str, str]) -> None:
        self._controller, folder = hosts[0], hosts[0].folder
        self._environment = {**environment, "SLURM_CONF": str(folder / "slurm.conf")}
        nodes = {"names": ",".join(ADDRESSES), "addresses": ",".join(ADDRESSES.values()), "cpus": CPUS_A_NODE}
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, controller=ADDRESSES["node1"], **nodes))
        # No plugin here uses cgroups, but slurmd stops unless it knows their version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        folder.chmod(0o711)  # munged insists that everyone can reach its socket.

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = ["munged", "--foreground", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items())]
        self._daemons: list[subprocess.Popen[bytes]] = []
        self._start(hosts[0], munged)
        wait_until(lambda: self._daemons_live() and (folder / "munge.socket").exists(), "munged")
        self._start(hosts[0], ["slurmctld", "-D"])
        for host in hosts:
            self._start(host, ["slurmd", "-D"])
        idle = ["idle", str(len(hosts))]
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T %D").split() == idle, "idle nodes", pause=1)

    def run(self, *command: str) -> str:
        """Returns what one of Slurm's commands prints."""
        self._daemons_live()
        return self._controller.run(list(command), self._environment)

    def show(self, kind: str, name: str) -> dict[str, str]:
        """Returns the fields of a job or a step."""
        return dict(word.split("=", 1) for word in self.run("scontrol", "show", kind, name).split() if "=" in word)

    def _start(self, host: Host, command: list[str]) -> None:
        self._daemons.append(host.start(f"{command[0]}-{host.name}.log", command, self._environment))

    def _daemons_live(self) -> bool:
        if any(daemon.poll() is not None for daemon in self._daemons):
            raise SystemExit("not ok: one of Slurm's daemons has ended")
        return True
