defaults:
  - pipeline_train_schema # types, from pipeline/config/schema.py: a typo or a wrong type is an error
  - command
  - _self_
  - bsdf: diffuse # a preset, or `file`
  - optimizer: soap
  - experiment: null # an overlay on everything above

variant: auto # or cuda_rgb, cuda_ad_rgb, llvm_rgb, llvm_ad_rgb
engine: auto # or eager, compiled, fused
compile_mode: default # or reduce-overhead, max-autotune
precision: float32 # of matrix products on a GPU; tf32 is faster and coarser
threads: auto # for PyTorch and Dr.Jit alike

workload: full # the whole BSDF; experiment=slice sets `slice`
size: null # auto finds the cheapest model that meets the goal; fixed takes the one below
goal: # of size=auto
  psnr: 50.0 # in dB
  albedo_error: 0.01 # at the worst angle
  slack: 1.5 # where the full size misses those two, a model may be this many dB under it
model:
  width: 32 # units in a hidden layer
  depth: 3 # hidden layers
  activation: relu # or smelu, a ReLU with a smooth corner
  inputs: features # or few of them; fibre, for hair; directions: the six numbers of wi and wo; or rusinkiewicz
  horizon: 0.0 # the output is scaled by cos θo, lifted to this at the horizon; for data that does not vanish there
lobes: all # that help sampling; few keeps those that repay their time in a render
calibrate: false # correct a uniform material's albedo after training, if it misses goal.albedo_error; size=auto does
loss: log_l1 # or unbiased, by_level, relative_l2, mse, l1, smooth_l1, or your own: my_losses.huber
loss_guard: true # keeps relative_l2 from losing a colour channel
init: null # a run or a model file whose weights to start from

steps: 16000
stop: # end early, after bringing the learning rate down
  smape: null # once this held-out error is in reach
  seconds: null # of training
batch_size: 1024
seed: 0
sampling:
  steps_per_launch: auto # steps that one Dr.Jit launch serves; 1 reseeds on every step
  uv: null # [u,v] fits one point of a textured material
  reuse: 1 # passes over each launch's samples; a measured material, which is slow to sample, takes more
  exposure: 1.0 # the loss sees the fit and its target this many times as bright, so dim lobes count for more
  repeats: null # estimates that each target of a noisy material is the mean of; its recipe chooses
  held_out: 0.1 # of a table's rows, for the figures
texture: # the latent texture of a textured material
  channels: 8 # bytes a texel: 4, 8, 12 or 16
  latents: auto # baked before training, or learned with the network; auto learns them where that pays; or none
  focus: 0.0 # of the coarse samples go to the finest level that can be learned, which has about 256² texels
  stratified: false # each launch covers every level evenly, and in order; the recipes switch it on
  resolution: null # texels along its longer side; by default those of the finest texture
  uv_size: null # for a bump map: the length of one unit of uv on your mesh
vary: {} # a family: +vary.alpha=[0.02,0.6]
code_length: 8 # numbers for each member of a collection, at most
applies_to: null # the kinds of material that an experiment suits, such as [textured,patch]; others are refused
allow_black: false # a black material is otherwise taken for a mistake

log_interval: 500
checkpoint_interval: 10000 # 0: only when the run ends or is interrupted
resume: null # a run's folder; `auto` continues this job's own folder if it has a checkpoint
profile: false # write a PyTorch profiler trace of a few steps

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_${hydra.runtime.choices.bsdf}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${hydra.job.num}_${folder_name:${hydra.job.override_dirname},${hydra.sweep.dir}}
  help:
    header: |
      Fit a small neural network to a Mitsuba 3 material.

        python -m pipeline.train bsdf=gold bsdf.alpha=0.2
        python -m pipeline.train bsdf=file bsdf.path=scene.xml bsdf.id=Floor
        python -m pipeline.train bsdf=gold +model._target_=my_nets.Siren +model.omega=30
        python -m pipeline.train -m bsdf=diffuse,gold model.width=16,32

      $APP_CONFIG_GROUPS
