# Checks on the source that rustfmt and clippy do not make.
LAYERED_CRATES := qedr-os-linux/provider qedr-stand-in qedr-model
RUFF_VERSION := 0.17.8
RUFF = $(BUILD_DIR)/ruff-$(RUFF_VERSION)/bin/ruff

.PHONY: circles lint-scripts
# Prints the files that import one another in a circle, and fails on a circle of more than three.
circles:
	@scripts/need-packages python3
	@scripts/module-circles $(LAYERED_CRATES)

# The Python and shell files that are newer than the first release.
lint-scripts:
	@scripts/need-commits $(firstword $(RELEASED_COMMITS))
	@scripts/need-packages python3-pip shellcheck
	@[ -x $(RUFF) ] || { echo "Installing ruff $(RUFF_VERSION)"; \
	    python3 -m pip install --quiet --disable-pip-version-check --target $(RUFF:%/bin/ruff=%) ruff==$(RUFF_VERSION); }
	RUFF=$(RUFF) scripts/lint-new $(firstword $(RELEASED_COMMITS))
