#!/usr/bin/env bash
# sbatch train.sbatch SCRIPT.py [ARGUMENT...]: one daemon and one torchrun on each node.
# A requeued job goes on from the script's own checkpoint, on any number of nodes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
#SBATCH --requeue
set -euo pipefail

on_each_node() {
  set -euo pipefail
  folder=$(mktemp -d)
  export SEEDFEED_SOCKET=$folder/socket
  # Trainers wait for a daemon that has died to come back.
  (
    trap 'kill $!; wait; exit' TERM
    while :; do
      seedfeed serve --socket "$SEEDFEED_SOCKET" &
      wait $! || sleep 1
    done
  ) &
  keeper=$!
  trap 'kill "$keeper"; wait "$keeper" || true; rm -rf "$folder"' EXIT
  timeout 60 sh -c 'until seedfeed status >/dev/null 2>&1; do sleep 0.1; done'
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --node-rank="$SLURM_NODEID" \
    --nproc-per-node="${RANKS_PER_NODE:-gpu}" \
    --master-addr="$MASTER_ADDR" --master-port="${MASTER_PORT:-29500}" "$@"
}

export -f on_each_node
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c 'on_each_node "$@"' bash "$@"
