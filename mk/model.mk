# Runs random traffic over a bad network for 1,000 seeds. `cargo test` runs the first 100.
.PHONY: model-simulation
model-simulation:
	$(CARGO) test -p qedr-model --test card a_thousand_seeds -- --ignored --nocapture

# Measures two software cards on one core, beside memcpy.
.PHONY: model-speed
model-speed:
	$(CARGO) run --release -p qedr-model --example speed

# Measures perftest between two `qedr run`s, beside bare UDP.
.PHONY: run-speed
run-speed: all
	@scripts/need-packages $(VERBS_PACKAGES) perftest qperf
	scripts/run-speed $(RELEASE_DIR)/qedr
