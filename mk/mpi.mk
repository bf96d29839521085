# examples/mpi under Debian's Open MPI, with every rank on this machine.
SETUPS += setup-mpi
CHECKS += check-mpi

.PHONY: setup-mpi check-mpi
setup-mpi: setup-build
	$(PYTHON) tools/toolchain.py --apt openmpi-bin libopenmpi-dev

check-mpi: setup-mpi all
	RUNTIME=$(LIB) $(PYTHON) tools/mpi_tests.py
