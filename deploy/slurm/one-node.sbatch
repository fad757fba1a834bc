#!/usr/bin/env bash
#SBATCH --job-name=bnsp
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --output=bnsp-%j.log

# Runs a pipeline on the cores of one node. Submit it again to resume.
set -euo pipefail

if (($# < 1)); then
    echo "Usage: sbatch one-node.sbatch PIPELINE.toml [OPTIONS]" >&2
    exit 2
fi

# With exec, bnsp gets the signal before the time limit, and its exit status is the job's.
exec bnsp run "$@" --workers "$SLURM_CPUS_PER_TASK"
