BIN := .venv/bin
TRAIN := $(BIN)/python -m src.train
REPORT := $(BIN)/python -m src.report
PAPER := outputs/caml-paper
OMNIGLOT := outputs/omniglot-paper
BEYOND := outputs/beyond
DEVICE ?= cuda
PIECE ?= 00:00:08:00

.PHONY: install install-dev constraints
.PHONY: run test test-slow lint bench tensorboard reproduce reproduce-omniglot reproduce-beyond
.PHONY: check-install check-versions check-arm gpu-check gpu-tests gpu-bench gpu-piece

run: install
	$(TRAIN) learner=caml priority=dynamic buffer=128

install:
	@bash .ci/install

install-dev:
	@bash .ci/install dev

# Pins the latest release of every dependency, for all supported Pythons and platforms.
constraints: install
	echo uv | $(BIN)/uv pip compile --quiet pyproject.toml - --all-extras --universal --upgrade \
		--python-version 3.14 --no-annotate --no-header --output-file constraints.txt

test: install-dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: install-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Choose parts with, for example, make bench PARTS="training data".
bench:
	@bash .ci/install avalanche river
	$(BIN)/python -m benchmarks $(PARTS)

tensorboard: install
	$(BIN)/tensorboard --logdir $(or $(RUNS),outputs)

# These can be interrupted and started again: finished jobs are skipped.
reproduce: install
	$(TRAIN) -m experiment=table1 hydra.sweep.dir=$(PAPER)/table1
	$(TRAIN) -m experiment=table2 hydra.sweep.dir=$(PAPER)/table2
	$(TRAIN) -m experiment=figure1 hydra.sweep.dir=$(PAPER)/figures1-2
	$(TRAIN) -m experiment=figure3 hydra.sweep.dir=$(PAPER)/figure3
	for part in table1 table2 figures1-2 figure3; do $(REPORT) runs=$(PAPER)/$$part || exit; done

reproduce-omniglot: install
	$(TRAIN) -m experiment=omniglot_cpu learner=mrcl,maml,pretrain seed=100,101,102 hydra.sweep.dir=$(OMNIGLOT)/figure1
	$(TRAIN) -m experiment=omniglot_initialisation hydra.sweep.dir=$(OMNIGLOT)/figure2
	$(TRAIN) -m experiment=inner_lr_search hydra.sweep.dir=$(OMNIGLOT)/inner_lr
	$(TRAIN) -m experiment=omniglot_paper_narrow learner=mrcl,maml seed=100 hydra.sweep.dir=$(OMNIGLOT)/narrow
	for part in figure1 figure2 inner_lr narrow; do $(REPORT) runs=$(OMNIGLOT)/$$part || exit; done

reproduce-beyond: install
	$(TRAIN) -m experiment=best_few_shot 'seed=range(100,130)' hydra.sweep.dir=$(BEYOND)/best
	$(TRAIN) -m experiment=best_rotations buffer=200,500,5120 'seed=range(100,105)' hydra.sweep.dir=$(BEYOND)/best
	$(TRAIN) -m experiment=best_permutations buffer=200,500 'seed=range(100,105)' hydra.sweep.dir=$(BEYOND)/best
	$(TRAIN) -m experiment=best_omniglot hydra.sweep.dir=$(BEYOND)/best
	$(TRAIN) -m experiment=ablation hydra.sweep.dir=$(BEYOND)/ablation
	for part in best ablation; do $(REPORT) runs=$(BEYOND)/$$part || exit; done

# ENVS=DIRECTORY keeps the environments of these checks for the next time.
check-install:
	bash .ci/check-install

check-versions:
	bash .ci/check-versions $(ARGS)

check-arm:
	bash .ci/check-arm

# Each of the three can be run alone.
gpu-check: gpu-tests gpu-bench gpu-piece

gpu-tests: install-dev
	$(BIN)/python -c 'from caml.training.fitting import make_trainer; make_trainer({"accelerator": "$(DEVICE)"})'
	$(BIN)/pytest -m cuda -n 4

gpu-bench:
	@bash .ci/install avalanche
	DEVICE=$(DEVICE) $(BIN)/python -m benchmarks device
	bash -c 'time $(TRAIN) experiment=best_cifar evaluation.cells=metrics trainer.accelerator=$(DEVICE)'

# Each call trains for PIECE (days:hours:minutes:seconds), and the next goes on from there.
gpu-piece: install
	bash .ci/gpu-piece $(OMNIGLOT)/paper trainer.accelerator=$(DEVICE) +trainer.max_time=$(PIECE)
