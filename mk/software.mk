# Other people's RDMA programs on the software card. docs/software.md has the results.
SOFTWARE_PACKAGES = $(VERBS_PACKAGES) g++ iproute2 python3 rdmacm-utils perftest qperf fio libfabric-bin \
    openmpi-bin libopenmpi-dev libgloo-dev
SOFTWARE_DIR = $(abspath $(BUILD_DIR))/software
SOFTWARE_FLAGS := -O2 -Wall -Wextra
conda_prefix = $(SOFTWARE_DIR)/conda

.PHONY: software software-short software-debian software-conda
# make software ONLY=TEXT runs the checks whose names hold the text.
software: software-conda
	python3 -B tests/software/run.py --only "$(ONLY)"

software-short: software-debian
	python3 -B tests/software/run.py --short --only "$(ONLY)"

software-debian: all
	@scripts/need-packages $(SOFTWARE_PACKAGES)
	mkdir -p $(SOFTWARE_DIR)/bin
	$(CC) $(SOFTWARE_FLAGS) -shared -fPIC tests/software/listening.c -o $(SOFTWARE_DIR)/bin/listening.so
	mpicc.openmpi $(SOFTWARE_FLAGS) tests/software/mpi.c -o $(SOFTWARE_DIR)/bin/mpi-debian
	$(CXX) $(SOFTWARE_FLAGS) -pthread tests/software/gloo.cc -lgloo -libverbs -o $(SOFTWARE_DIR)/bin/gloo

software-conda: software-debian
	@command -v micromamba >/dev/null || { echo "Open MPI 5 and UCX come from conda-forge. Put micromamba on the PATH." >&2; exit 1; }
	[ -e $(conda_prefix)/bin/mpirun ] || micromamba create --quiet --yes --prefix $(conda_prefix) \
	    --override-channels --channel conda-forge openmpi=5.0 ucx=1.22 rdma-core=65
	$(CC) $(SOFTWARE_FLAGS) tests/software/mpi.c -I$(conda_prefix)/include -L$(conda_prefix)/lib \
	    -Wl,-rpath,$(conda_prefix)/lib -lmpi -o $(SOFTWARE_DIR)/bin/mpi-conda
