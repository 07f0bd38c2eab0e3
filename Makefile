# Every task is make.py's, which also runs where there is no make.
PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,$(shell command -v $(name))) python3)
VENV ?= .venv
OUT ?= outputs
export VENV

.PHONY: train test test-quick test-full lint setup gpu-check

train test test-quick test-full:
	@"$(PYTHON)" make.py $@ $(ARGS)

lint setup:
	@"$(PYTHON)" make.py $@

gpu-check:
	@"$(PYTHON)" make.py $@ "$(OUT)"
