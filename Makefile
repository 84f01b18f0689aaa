# make demo          Install into .venv and segment a sample image.
# make test          Run the tests. With nvcc, the CUDA kernels run on a stand-in driver.
# make test-install  Install a wheel and a git URL in new environments, and run the main job.
# make lint          Check style, types and formatting.
# make pycuda        Build PyCUDA and install it into .venv. Needs nvcc, but no GPU.
# make test-gpu      Run the back-end tests on a real GPU, then under compute-sanitizer.
# make bench-gpu     Time the kernels on a real GPU.
#
# PYTHON=...         The Python to build on (python3).
# WHEELS=FOLDER      Work offline: use the packages that PYTHON has, and the wheels in FOLDER.
# PYTEST_ARGS=...    More arguments for pytest.

PYTHON ?= python3
VENV ?= $(if $(WHEELS),build/offline-venv,.venv)
WERROR ?= OFF

python := $(VENV)/bin/python
pip_install := $(python) -m pip install --quiet --disable-pip-version-check \
	$(if $(WHEELS),--no-index --no-deps --no-build-isolation)
install_project := $(pip_install) -Ccmake.define.FCMSEG_WERROR=$(WERROR) --editable
# An editable install leaves this to the first run, which may not be allowed to store the result.
compile_project := $(python) -m compileall -q fcmseg
project := pyproject.toml $(wildcard kernels/*.cuh kernels/cpu/*)

python_tag := $(shell $(if $(wildcard $(python)),$(python),$(PYTHON)) \
	-c 'import sys; print(sys.implementation.cache_tag)')
pycuda_folder := build/pycuda/$(python_tag)
has_nvcc := $(shell command -v nvcc)
has_gpu := $(shell nvidia-smi -L 2>/dev/null | grep '^GPU')

cpp_sources = $(shell find kernels tests -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \
	-o -name '*.h' -o -name '*.hpp')
gpu_pytest := $(python) -m pytest --gpu $(PYTEST_ARGS)

.PHONY: demo test test-install lint pycuda test-gpu test-gpu-plain bench-gpu
.NOTPARALLEL:

demo: $(VENV)/has-project $(if $(and $(has_nvcc),$(has_gpu)),pycuda)
	$(VENV)/bin/fcmseg segment sample_images/astronaut.png --algo ifcm --clusters 8 \
		--out-dir build/demo --force

test: $(VENV)/has-tools $(if $(has_nvcc),pycuda)
	$(if $(has_nvcc),,@echo "nvcc is not on the PATH, so the CUDA tests will be skipped.")
	$(python) -m pytest --numprocesses auto $(PYTEST_ARGS)

test-install: $(VENV)/has-tools
	FCMSEG_TEST_INSTALL=1 $(python) -m pytest --numprocesses 2 tests/test_install.py

lint: $(VENV)/has-tools
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy
	@$(VENV)/bin/clang-format --dry-run --Werror $(cpp_sources)

test-gpu: test-gpu-plain test-gpu-memcheck test-gpu-racecheck

test-gpu-plain: $(VENV)/has-tools pycuda
	$(gpu_pytest) --numprocesses auto --maxprocesses 8 tests/backends

test-gpu-%: $(VENV)/has-tools pycuda
	compute-sanitizer --tool $* --error-exitcode 1 --show-backtrace device \
		--target-processes application-only \
		$(gpu_pytest) -k cuda $(addprefix tests/backends/test_,passes.py sweeps.py spatial_passes.py)

bench-gpu: $(VENV)/has-tools pycuda
	FCMSEG_DEVICE=cuda $(VENV)/bin/fcmseg bench --suite kernels

pycuda: $(VENV)/has-pycuda

$(VENV)/has-project: $(project) | $(python)
	$(install_project) .
	@$(compile_project)
	@touch $@

$(VENV)/has-tools: $(project) | $(python)
	$(install_project) '.[test,lint]'
	@$(compile_project)
	@touch $@ $(VENV)/has-project

ifdef WHEELS
# PYTHON may be a virtual environment itself, whose packages --system-site-packages would miss.
$(python):
	$(PYTHON) -m venv --without-pip $(VENV)
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), sep="\n")' \
		>"$$($(python) -c 'import site; print(site.getsitepackages()[0])')/base.pth"
	$(pip_install) --ignore-installed $(WHEELS)/*.whl

$(VENV)/has-pycuda: | $(python)
	$(python) -m pip show --quiet pycuda
	@touch $@
else
$(python):
	$(PYTHON) -m venv $(VENV)
	$(pip_install) 'pip>=23.1'

$(VENV)/has-pycuda: $(pycuda_folder)/built | $(python)
	$(pip_install) $(pycuda_folder)/pycuda-*.whl
	@touch $@

$(pycuda_folder)/built: .ci/build-pycuda | $(python)
	rm -rf $(@D)
	.ci/build-pycuda $(python) $(@D)
	@touch $@
endif
