#!/usr/bin/env bash
# Runs workers for a service elsewhere. Each exits when there is no work, and is requeued if time runs out first.
# It takes the arguments of `headrace worker`, and the service's settings from the submitting shell or headrace.toml:
#
#     sbatch --array=1-8 workers.sbatch --model MODEL
#
#SBATCH --job-name=headrace-worker
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@90

# Headrace uses the model that `headrace fetch` has stored.
export HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}"
# A time limit that is too short to load the model would otherwise requeue the task for ever.
most_requeues=100

stop() {
    kill -TERM "$worker" 2> /dev/null
    wait "$worker"
    status=$?
}

stop_and_requeue() {
    stop
    if ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
        # The last task's own id would requeue every task.
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    fi
}

trap 'stop_and_requeue; exit $status' USR1
trap 'stop; exit $status' TERM
# A trap runs only while the shell is waiting for a command in the background.
headrace worker --exit-when-idle 120 "$@" &
worker=$!
wait "$worker"
