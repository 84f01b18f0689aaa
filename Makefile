# make demo          Install into .venv, for the GPU too if there is one, and segment a sample.
# make test          Run the tests. The CUDA kernels run on a stand-in driver.
# make wheel         Build a manylinux wheel into dist. From Python 3.12 on, it suits later ones too.
# make test-clang    Build with clang, with warnings as errors, and test the CPU passes of that build.
# make test-install  Install a wheel and a git URL in new environments, and run the main job.
# make test-lowest   Test the formats and the estimator on the lowest versions that are allowed.
# make test-newest   Run them on the newest versions, and on the newest Python that is installed.
# make test-isa      Run the fitting tests on each instruction set that `make test` does not use.
# make constraints   Pin today's versions in constraints.txt, which the other targets install.
# make lint          Check style, types and formatting.
# make pycuda        Build PyCUDA and install it into .venv, with NVRTC if there is a GPU.
# make test-gpu      Run the back-end tests on a real GPU, then under compute-sanitizer.
# make bench-gpu     Time the kernels, whole fits and the installed peers on a real GPU.
#
# PYTHON=...         The Python to build on (python3).
# WHEELS=FOLDER      Work offline: use the packages that PYTHON has, and the wheels in FOLDER.
# PYTEST_ARGS=...    More arguments for pytest.
# BENCH_ARGS=...     More arguments for `fcmseg bench`.

PYTHON ?= python3
VENV ?= $(if $(WHEELS),build/offline-venv,.venv)
WERROR ?= OFF
DIST ?= dist

python := $(VENV)/bin/python
pip_options := --quiet --disable-pip-version-check \
	$(if $(WHEELS),--no-index --no-deps --no-build-isolation,\
	--constraint constraints.txt --build-constraint constraints.txt)
pip_install := $(python) -m pip install $(pip_options)
uv := $(python) -m uv --quiet
install_project := $(pip_install) -Ccmake.define.FCMSEG_WERROR=$(WERROR) --editable
# An editable install leaves this to the first run, which may not be allowed to store the result.
compile_project := $(python) -m compileall -q fcmseg
project := pyproject.toml constraints.txt $(shell find kernels -name '*.cuh' -o -name '*.h' -o -path '*/cpu/*')

python_tag := $(shell $(if $(wildcard $(python)),$(python),$(PYTHON)) \
	-c 'import sys; print(sys.implementation.cache_tag)')
pycuda_folder := build/pycuda/$(python_tag)
# The newest is first. pyenv keeps those that are not selected off the PATH.
pythons = $(shell PATH="$$PATH$$(printf ':%s' ~/.pyenv/versions/*/bin)" \
	$(python) -m uv python list --only-installed '>=3.12' 2>/dev/null | awk '/^cpython/ && !/shims/ {print $$2}')
has_gpu := $(shell nvidia-smi -L 2>/dev/null | grep '^GPU')

cpp_sources = $(shell find kernels tests -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \
	-o -name '*.h' -o -name '*.hpp')
gpu_pytest := $(python) -m pytest --gpu $(PYTEST_ARGS)
format_tests := tests/io tests/cli/test_formats.py tests/cli/test_zarr.py
adapter_tests := tests/test_estimator.py tests/test_files.py
pass_tests := $(addprefix tests/backends/test_,passes.py gaussian_passes.py sweeps.py spatial_passes.py)
fitting_tests := $(addprefix tests/,core algorithms test_faults.py test_papers.py test_properties.py)

.PHONY: demo wheel test test-clang test-install test-lowest test-newest test-isa constraints lint
.PHONY: pycuda test-gpu test-gpu-plain bench-gpu
.NOTPARALLEL:

demo: $(VENV)/has-project $(if $(has_gpu),pycuda)
	$(VENV)/bin/fcmseg segment sample_images/astronaut.png --algo ifcm --clusters 8 \
		--out-dir build/demo --force

test: $(VENV)/has-tools pycuda
	$(python) -m pytest --numprocesses auto $(PYTEST_ARGS)

wheel: $(VENV)/has-auditwheel
	rm -rf build/wheel
	$(python) -m pip --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" wheel \
		$(pip_options) --no-deps --wheel-dir build/wheel .
	PATH="$(VENV)/bin:$$PATH" $(python) -m auditwheel repair --wheel-dir $(DIST) build/wheel/*.whl

test-clang: $(VENV)/has-tools
	$(uv) venv --clear --python $(python) build/$@
	$(python) -c 'import site; print(*site.getsitepackages())' \
		>"$$(build/$@/bin/python -c 'import site; print(*site.getsitepackages())')/base.pth"
	CXX=clang++ $(python) -m pip --python build/$@ install $(pip_options) --no-deps \
		--ignore-installed -Ccmake.define.FCMSEG_WERROR=ON --editable .
	build/$@/bin/python -m pytest $(PYTEST_ARGS) -k 'not cuda' $(pass_tests)

test-install: $(VENV)/has-tools
	FCMSEG_TEST_INSTALL=1 FCMSEG_TEST_PYTHONS='$(pythons)' \
		$(python) -m pytest --numprocesses 2 tests/test_install.py

# These two environments have no PyCUDA. `make test` runs the tests that need it.
test-lowest: base := $(python)
test-lowest: resolution := lowest-direct
test-newest: base = $(firstword $(pythons) $(python))
test-newest: resolution := highest
test-lowest test-newest: $(VENV)/has-tools
	$(uv) venv --clear --python $(base) build/$@
	$(uv) pip compile --python build/$@ --resolution $(resolution) pyproject.toml \
		--extra dask --extra geo --extra sklearn --extra xarray --output-file build/$@/versions.txt
	$(uv) pip install --python build/$@ --requirements build/$@/versions.txt \
		--editable . hypothesis pillow-heif pytest pytest-xdist scikit-fuzzy
	env -u FCMSEG_REQUIRE_CUDA build/$@/bin/python -m pytest --numprocesses auto $(PYTEST_ARGS) \
		$(format_tests) $(adapter_tests)

test-isa: $(VENV)/has-tools
	set -e; narrower=$$($(python) -c \
		'from fcmseg.backends._native import instruction_sets; print(*instruction_sets()[1:])'); \
	for isa in $$narrower; do \
		echo "FCMSEG_ISA=$$isa"; \
		FCMSEG_ISA=$$isa $(python) -m pytest --numprocesses auto $(PYTEST_ARGS) $(fitting_tests); \
	done

# One list serves every Python, so it holds the newest versions that the oldest Python can use.
constraints: $(VENV)/has-tools
	printf '%s\n' scikit-build-core nanobind cmake ninja pip pytools mako auditwheel patchelf \
		| $(uv) pip compile - pyproject.toml --extra test --extra lint --python-version 3.11 \
		--upgrade --no-header --no-annotate --output-file constraints.txt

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
		$(gpu_pytest) -k cuda $(pass_tests)

bench-gpu: $(VENV)/has-tools pycuda
	FCMSEG_DEVICE=cuda $(VENV)/bin/fcmseg bench --suite kernels --suite tensors $(BENCH_ARGS)

pycuda: $(VENV)/has-pycuda

$(VENV)/has-project: $(project) | $(python)
	$(install_project) .
	@$(compile_project)
	@touch $@

$(VENV)/has-tools: $(project) | $(python)
	$(install_project) '.[test,lint]'
	@$(compile_project)
	@touch $@ $(VENV)/has-project

$(VENV)/has-auditwheel: constraints.txt | $(python)
	$(pip_install) auditwheel patchelf
	@touch $@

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
	$(python) -m pip install --quiet --constraint constraints.txt 'pip>=25.3'

$(VENV)/has-pycuda: $(pycuda_folder)/built | $(VENV)/has-project
	$(pip_install) $(pycuda_folder)/pycuda-*.whl
	$(if $(has_gpu),PIP_CONSTRAINT=constraints.txt $(VENV)/bin/fcmseg install-cuda)
	@touch $@

$(pycuda_folder)/built: fcmseg/backends/cuda/install.py | $(VENV)/has-project
	rm -rf $(@D)
	$(VENV)/bin/fcmseg install-cuda --wheel-dir $(@D)
	@touch $@
endif
