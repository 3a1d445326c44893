# The targets in fuzz/, under libFuzzer.

# Seconds that `make fuzz` gives each target.
FUZZ_SECONDS ?= 20
# cargo-fuzz needs a nightly compiler for its sanitizer.
FUZZ_TOOLCHAIN ?= nightly
# The targets to run, by name or as these groups in FUZZ_CRATES. The default is all of them.
FUZZ_TARGETS ?= $(foreach group,$(FUZZ_CRATES:%/=%),$(or $($(group)),$(error No group of targets is named $(group))))
fuzz/cli := decode
fuzz/cm := cm
fuzz/model := packets wqes
fuzz/ring := cqe_bytes cqe_sweeps cqe_wraps sequences
fuzz/bare := bare keys
# -len_control=0 tries long inputs from the start; an input that takes 20 s is a hang.
FUZZ_FLAGS ?= -len_control=0 -timeout=20 -print_final_stats=1

cargo_fuzz = $(CARGO) +$(FUZZ_TOOLCHAIN) fuzz

# Stops at the first finding.
.PHONY: fuzz
fuzz:
	@rustup run $(FUZZ_TOOLCHAIN) rustc --version >/dev/null || \
		rustup toolchain install --profile minimal $(FUZZ_TOOLCHAIN)
	@$(cargo_fuzz) --version >/dev/null 2>&1 || \
		{ echo "Installing cargo-fuzz"; $(CARGO) install --locked cargo-fuzz; }
	@set -e; targets="$(or $(FUZZ_TARGETS),$$($(cargo_fuzz) list))"; for target in $$targets; do \
		echo "Fuzzing $$target for $(FUZZ_SECONDS) s"; \
		$(cargo_fuzz) run --target-dir target/fuzz $$target -- -max_total_time=$(FUZZ_SECONDS) $(FUZZ_FLAGS); \
	done

# Builds every target with neither cargo-fuzz nor a nightly compiler, and runs each on its seeds.
.PHONY: fuzz-check
fuzz-check:
	@scripts/need-packages g++
	$(CARGO) build --quiet --manifest-path fuzz/Cargo.toml --target-dir $(BUILD_DIR)/fuzz-check
	@touch $(BUILD_DIR)/fuzz-check/empty
	@set -e; for target in $$(sed -n '/^\[\[bin]]/,/^$$/s/^name = "\(.*\)"/\1/p' fuzz/Cargo.toml); do \
		$(BUILD_DIR)/fuzz-check/debug/$$target $(BUILD_DIR)/fuzz-check/empty $$(git ls-files fuzz/corpus/$$target); \
	done
