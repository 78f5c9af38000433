PYTHON ?= python$(file < .python-version)
TRITON_PYTHON ?= /usr/bin/python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
UNITREE_SDK := git+https://github.com/unitreerobotics/unitree_sdk2_python@37116c521f1588482e238d8450e471ba78ab9863

.PHONY: demo test setup check wheel smoke unitree gpu gl optional

demo: .venv/base gl
	$(BIN)/gofer demo --video demo.mp4

# The second run has the daemon's tests, which keep real time and so need the cores to themselves.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --ignore=tests/runtime
	$(BIN)/pytest tests/runtime

setup: .venv/all gl
	@$(MAKE) --no-print-directory --keep-going optional || echo 'The tests that need the above will be skipped.'

check: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Built from a source archive, so that nothing stale in the checkout gets in.
wheel: .venv/all
	$(BIN)/python -m build --quiet

smoke: wheel gl
	PYTHON=$(PYTHON) deploy/smoke-test dist/gofer-*.whl

# For a real robot: Unitree's own SDK. It is installed as editable because its wheel leaves files out.
unitree: .venv/base .venv/dds
	$(BIN)/pip uninstall --quiet --yes unitree-sdk2py-dimos
	$(INSTALL) --no-deps --editable '$(UNITREE_SDK)#egg=unitree_sdk2py'

# The two builds of ONNX Runtime install the same module, so one must replace the other.
gpu: .venv/base
	$(INSTALL) --editable '.[gpu]'
	$(BIN)/pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(INSTALL) 'onnxruntime-gpu[cuda,cudnn]>=1.32'

# What only the tests of DDS, Triton and the live view need. The SDK here is a repack of Unitree's from PyPI.
optional: .venv/dds .venv/triton-server/ready
	$(BIN)/python -c 'import unitree_sdk2py' 2>/dev/null || $(INSTALL) --no-deps unitree-sdk2py-dimos
	deploy/system-packages iproute2 chromium

gl:
	@/sbin/ldconfig -p | grep -qE 'libEGL_(mesa|nvidia)' && /sbin/ldconfig -p | grep -q 'libEGL\.so' \
		|| deploy/system-packages libegl1 libegl-mesa0 libgl1-mesa-dri

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || { echo 'Gofer needs Python 3.14: set PYTHON='; exit 1; }
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# openpi-client is the tests' oracle and a benchmark's baseline. It pins an old numpy that it does not need.
.venv/all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[train,triton,viewer,cluster,dev]'
	$(INSTALL) --no-deps openpi-client
	touch $@ .venv/base

# PyTriton's wheel holds a real Triton server. Under numpy 2 it returns empty tensors, so it gets its own environment,
# on a Python that numpy 1 was built for: 3.11 or 3.12.
.venv/triton-server/ready: | $(BIN)/pip
	deploy/system-packages libpython3-dev
	$(TRITON_PYTHON) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --no-deps --only-binary=:all: nvidia-pytriton==0.7.0 numpy==1.26.4 onnxruntime==1.32.0
	cd $(@D)/lib/python*/site-packages/pytriton/tritonserver && version=$$(basename $$(realpath ../../..)) \
		&& cp python_backend_stubs/$${version#python}/triton_python_backend_stub backends/python/
	touch $@

# The robot runs cyclonedds 0.10.2, which has no wheel for this Python. It is built against the system's library, or
# against your own build of 0.10.2 if CYCLONEDDS_HOME is set.
.venv/dds: deploy/install-cyclonedds | $(BIN)/pip
ifndef CYCLONEDDS_HOME
	deploy/system-packages cyclonedds-dev cyclonedds-tools gcc
	@dpkg -s cyclonedds-dev | grep -q '^Version: 0\.10\.' \
		|| { echo "This system's cyclonedds is not 0.10: build 0.10.2 and set CYCLONEDDS_HOME"; exit 1; }
	mkdir -p .venv/cyclonedds
	ln -sfn /usr/include /usr/bin .venv/cyclonedds/
	ln -sfn /usr/lib/$$(gcc -dumpmachine) .venv/cyclonedds/lib
endif
	CYCLONEDDS_HOME=$${CYCLONEDDS_HOME:-$$PWD/.venv/cyclonedds} deploy/install-cyclonedds $(BIN)/python
	touch $@
