# A sweep's jobs as a Slurm array. A job that is preempted or times out is requeued, and resumes.
# Needs the `submitit` extra.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: 4
mem_gb: 8
gpus_per_node: null # 1 for a GPU
partition: null
max_num_timeout: 20
