#!/usr/bin/env bash
# sbatch scripts/slurm.sbatch --preset=mavrl_cifar_fs --data_dir=DIR --run_dir=RUN
# from an activated environment. Each node runs one worker, which uses all of its GPUs.
#SBATCH --job-name=tfadvmeta
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
# The workers are told to save two minutes before the limit. Submitting the same line again resumes.
#SBATCH --signal=TERM@120
# So does Slurm, after a node fails or the job is preempted.
#SBATCH --requeue
#SBATCH --open-mode=append

# The tasks form a cluster only when asked. Across nodes, each opens an unauthenticated port, and says which.
export TFADVMETA_CLUSTER=slurm
# Otherwise Python keeps the validation results from the log until the job ends.
export PYTHONUNBUFFERED=1

# Some versions of Slurm do not pass --cpus-per-task from sbatch on to srun.
# The other workers end by themselves when one fails, and the chief saves first.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 python -m tfadvmeta.train "$@"
