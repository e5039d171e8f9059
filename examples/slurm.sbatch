#!/usr/bin/env bash
# AugRmixAT on two nodes of four GPUs. When the job is pre-empted, or nears its time limit, every rank gets
# SIGTERM and the run saves its place. The requeued or resubmitted job goes on from there.
#SBATCH --job-name=augrmixat
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# The batch size is for each GPU, so 8 x 64 equals the paper's 4 x 128. Every node needs the data at the same
# path. Only the first node uses the run folder, but a requeued job may start on other nodes, so keep that
# folder on storage that all of them can reach.
srun --kill-on-bad-exit torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
    --rdzv-backend c10d --rdzv-endpoint "$first_node:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m fastaug train --recipe cifar10 --batch-size 64 --out runs/augrmixat
