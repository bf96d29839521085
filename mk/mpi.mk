# examples/mpi under Debian's Open MPI, with every rank on this machine.
SETUPS += setup-mpi
CHECKS += check-mpi

.PHONY: setup-mpi check-mpi
setup-mpi: setup-build
	$(PYTHON) -m tools.installers.toolchain --apt openmpi-bin libopenmpi-dev

check-mpi: setup-mpi all
	RUNTIME=$(LIB) $(PYTHON) -m tools.suites.mpi
