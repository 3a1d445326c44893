# The host's cost for each request, beside the stock provider. docs/performance.md has the method.
run_bench = $(CARGO) run --release --manifest-path bench/Cargo.toml --target-dir $(BUILD_DIR)/bench --
BENCH_PROVIDER = $(RELEASE_DIR)/libqedr_provider.so

.PHONY: bench bench-scaling bench-prepare
# make bench CHART=docs/performance.svg draws the chart too.
bench: bench-scaling
	$(run_bench) compare $(BENCH_PROVIDER) $(CHART)

# Judges only by counts, so it gives the same answer on a busy machine.
bench-scaling: bench-prepare
	$(run_bench) scaling $(BENCH_PROVIDER)

bench-prepare:
	@scripts/need-packages $(VERBS_PACKAGES)
	$(CARGO) build --release -p qedr-provider
