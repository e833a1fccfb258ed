#!/usr/bin/env bash
# Runs a study on all nodes of a job, and across as many time limits as it takes. What follows the
# script's name goes to `corral run`:
#
#     sbatch examples/slurm/study.sbatch examples/custom_trainable/study.yaml --out results
#
#SBATCH --job-name=corral
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --gres-flags=enforce-binding
#SBATCH --exclusive
#SBATCH --time=4:00:00
#
# Warn this script five minutes before the limit. An iteration and a save must fit in that time.
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Keep the job when one of its nodes fails.
#SBATCH --no-kill

# Not through srun: corral calls that itself, once for each node.
corral run "$@" &
driver=$!

warned=false
trap 'warned=true; kill -USR1 "$driver"' USR1
trap 'kill -USR1 "$driver"' TERM # The job is being ended, and would end at once with this script.

# A signal cuts a wait short.
while kill -0 "$driver" 2>/dev/null; do wait "$driver"; done
wait "$driver"
status=$?

job=$SLURM_JOB_ID
[[ -z $SLURM_ARRAY_JOB_ID ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
facts=$(scontrol show job "$job")

# Slurm itself requeues a preempted job only if that outlasts its grace time.
if [[ $facts == *PreemptTime=[0-9]* ]]; then warned=true; fi

# A job that has been cancelled is no longer running.
if ((status != 0)) && $warned && [[ $facts == *JobState=RUNNING* ]]; then scontrol requeue "$job"; fi
exit "$status"
