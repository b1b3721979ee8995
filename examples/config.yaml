# exl-antislop serve --config examples/config.yaml
# Every flag of `serve` is a key here. docs/configuration.md explains the sections.

models_dir: ~/models
switch_by_request: true
idle_unload: 1800

slop: builtin

# For every model.
defaults:
  min_p: 0.05

models:
  small:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    slots: 4
    forced:
      max_tokens: 400
