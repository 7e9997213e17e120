#!/usr/bin/env bash
# Runs one table in one allocation, and goes on in a later allocation if time runs out.
# It takes the arguments of `headrace run`:
#
#     sbatch table.sbatch tickets.csv --model MODEL --prompt 'Summarise: {{ text }}' -o summaries.csv
#
#SBATCH --job-name=headrace
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# At the time limit Slurm stops the database along with everything else. This earlier signal goes to the script alone.
#SBATCH --signal=B:USR1@90

# Headrace uses what `headrace fetch` has stored, and a private service, whatever the submitting shell names.
export HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}"
unset HEADRACE_URL
# A time limit that is too short to load the model would otherwise requeue the job for ever.
most_requeues=100

stop() {
    kill -TERM "$run" 2> /dev/null
    wait "$run"
    status=$?
}

stop_and_requeue() {
    stop
    # A lower status means that the run had just ended by itself.
    if ((status > 128 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
        # In an array, the last task's own id would requeue every task.
        scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    fi
}

trap 'stop_and_requeue; exit $status' USR1
trap 'stop; exit $status' TERM
# A trap runs only while the shell is waiting for a command in the background.
headrace run "$@" &
run=$!
wait "$run"
