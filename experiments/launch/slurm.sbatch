#!/usr/bin/env bash
# Trains on GPUs under Slurm, and goes on after preemption or at the time limit.
#   sbatch experiments/launch/slurm.sbatch train --config distarc:ms1mv2 --workdir /shared/run
# Flags before the script's name, such as --nodes=8 or --partition, replace those below.
#SBATCH --job-name=hyperspace
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

# The warning before the time limit reaches only the tasks. Preemption and scancel reach this
# script too, and Slurm then decides whether the job is queued again.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

# Some releases of Slurm do not hand --cpus-per-task on to srun.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" hyperspace "$@" --distributed
status=$?

if ((status == 143)) && ! $ended_by_slurm; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
