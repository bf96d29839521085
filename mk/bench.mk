# Options of tools/bench.py, such as the names of workloads, or --write to renew the figures and the chart in docs/.
BENCH_OPTIONS ?=

.PHONY: bench
bench: setup-build
	$(MAKE) all
	$(PYTHON) -m tools.benchmarks.run --runtime $(LIB) $(BENCH_OPTIONS)
